from rollick.algos.off_policy import OffPolicyLearner
from rollick.algos.offline import OfflineLearner

TransitionLearner = OffPolicyLearner | OfflineLearner
