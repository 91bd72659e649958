from rollick.algos.on_policy import OnPolicyLearner
from rollick.algos.shared.transition_learner import TransitionLearner

StandardLearner = OnPolicyLearner | TransitionLearner
