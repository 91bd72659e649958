env:
  id: MiniGrid-DoorKey-5x5-v0
  wrappers: [minigrid.wrappers:RGBImgPartialObsWrapper, minigrid.wrappers:ImgObsWrapper]
algo:
  lr: {schedule: linear, start: 3e-4, end: 0}
net: {hidden: [], shared: true}
stop: {steps: 160_000}
