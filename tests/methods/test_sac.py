from helpers import clone_weights, find_changed_weights, make_initialized_method


def test_actor_update_does_not_train_encoder():
    method, batch = make_initialized_method("sac")
    agent = method.agent
    weights = clone_weights(agent)
    agent.update_actor_and_targets(agent.encoder(batch.obs["pixels"]), update_count=0)
    changed_modules = {name.split(".")[0] for name in find_changed_weights(agent, weights)}
    assert changed_modules == {"actor", "log_temperature", "critic_target", "encoder_target"}
