from rollick.algos.off_policy import OffPolicyAlgorithm

OffPolicy = OffPolicyAlgorithm
