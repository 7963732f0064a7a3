"""Evaluation of a policy: rollouts, scores and videos. It changes neither the policy's weights nor training's RNG."""
