from rollick.networks.standard import actor_critic_spec

Architecture = actor_critic_spec
