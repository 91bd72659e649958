"""What a run does not send to a learner server."""

import socket

import pytest

import rollick
from support import config_secrets
from support.remote_runs import PPO, train
from support.remote_servers import relay_to, server_thread

ENCODER = f"{config_secrets.__name__}:encoder"
NO_RETRY = PPO | {"learner.retry_seconds": 0}


@pytest.fixture
def network(monkeypatch):
    """Stands in for name lookup and for connecting, so that nothing is contacted. Any name has its `addresses`."""

    class Network:
        addresses = ()
        tried = ()

    def connect(address, *_, **__):
        Network.tried += (address[0],)
        raise ConnectionRefusedError

    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: [(0, 0, 0, "", (own, 1)) for own in Network.addresses])
    monkeypatch.setattr(socket, "create_connection", connect)
    return Network


@pytest.mark.parametrize("address", ["203.0.113.7", "2001:db8::7", "::ffff:203.0.113.7"])
def test_the_token_does_not_go_in_clear_to_a_public_address(network, address):
    network.addresses = [address]
    with pytest.raises(rollick.InputError, match=r"public address.*Use https"):
        train(NO_RETRY, 1, "http://learner.invalid:1")
    assert not network.tried


def test_of_a_names_addresses_only_the_private_ones_get_the_token(network):
    private = ("127.0.0.1", "::1", "10.1.2.3", "172.16.0.9", "192.168.1.2", "100.64.0.5", "fd00::5")
    network.addresses = ["2001:db8::7", *private]
    with pytest.raises(rollick.InputError, match="has not answered"):
        train(NO_RETRY, 1, "http://learner.invalid:1")
    assert network.tried == private


def test_https_may_go_to_a_public_address(network):
    network.addresses = ["203.0.113.7"]
    with pytest.raises(rollick.InputError, match="has not answered"):
        train(NO_RETRY, 1, "https://learner.invalid:1")
    assert network.tried == ("learner.invalid",)


@pytest.mark.learning
def test_a_networks_secret_is_not_sent_and_the_server_reads_only_what_it_allows(monkeypatch):
    monkeypatch.setenv("MODEL_TOKEN", "hunter22")
    monkeypatch.setenv("OTHER_TOKEN", "hunter23")

    def train_with(token):
        return train(PPO | {"net.encoder": {"id": ENCODER, "kwargs": {"token": token}}}, 1, relay.url)

    with server_thread(allowed=[ENCODER], allowed_variables=["MODEL_TOKEN"]) as server, relay_to(server.url) as relay:
        with pytest.raises(rollick.InputError, match=r"net\.encoder\.kwargs\.token holds a secret"):
            train_with("hunter22")
        with pytest.raises(rollick.InputError, match=r"OTHER_TOKEN.*--allow-env-var"):
            train_with({"from_env_var": "OTHER_TOKEN"})
        assert train_with({"from_env_var": "MODEL_TOKEN"}).metrics["remote/requests"] == 1
    assert b"hunter2" not in b"".join(body for _, _, body in relay.seen)
