"""A batch of transitions as tensors."""

from typing import NamedTuple

from rollick.data.transitions import Transitions
from rollick.networks.torch.setup import Placed, Tensor


class Tensors(NamedTuple):
    seen: tuple[Tensor, Tensor]  # values and pixels
    mask: Tensor
    action: Tensor
    reward: Tensor
    discount: Tensor
    following: tuple[Tensor, Tensor]
    following_mask: Tensor
    weight: Tensor


def as_tensors(batch: Transitions, placed: Placed) -> Tensors:
    (values, pixels, mask), later = placed.tensors(*batch.inputs), placed.tensors(*batch.following)
    action, reward, discount, weight = placed.tensors(batch.action, batch.reward, batch.discount, batch.weight)
    return Tensors((values, pixels), mask, action, reward, discount, (later[0], later[1]), later[2], weight)
