"""The connection manager against Linux's, over rxe in QEMU."""

import re

import pytest

from harness import cm, wait_until
from harness.cm import Peer

pytestmark = pytest.mark.full

LOSS = 0.02


@pytest.fixture(params=["uhca-serves", "rxe-serves"])
def machines(request, rxe):
    """The server and the client."""
    return (rxe.host, rxe.guest) if request.param == "uhca-serves" else (rxe.guest, rxe.host)


@pytest.fixture(params=["address", "address6"])
def place(request, machines):
    return *machines, getattr(machines[0], request.param)


def test_the_transcript_is_what_linux_prints(rxe):
    output = rxe.guest.run("cm_transcript", rxe.guest.address).stdout
    assert output.splitlines() == cm.TRANSCRIPT.read_text().splitlines()


@pytest.mark.parametrize("program", ["rping", "ucmatose", "udaddy"])
def test_librdmacm_examples(place, program):
    cm.run_program(program, *place)


# Debian 12's perftest takes only IPv4 addresses.
@pytest.mark.parametrize("program", ["ib_send_bw", "ib_write_bw", "ib_read_bw"])
def test_perftest(machines, program):
    cm.run_perftest(program, *machines, machines[0].address, "-s", 4096)


def with_loss(rxe, run):
    """A short run may lose nothing, and is then repeated."""
    rxe.set_loss(LOSS)
    wait_until(lambda: run() or rxe.dropped_packets(), "a lost packet", timeout=300)


def test_rping_with_loss(rxe, place):
    def run():
        server_command, client_command, success = cm.PROGRAMS["rping"](place[2])
        server = cm.start_listener(place[0], *server_command)
        assert re.search(success, place[1].run(*client_command).stdout)
        # As it exits, a Linux client sends its DREQ just once. If that is lost, no server hears.
        if place[1] is rxe.guest and rxe.dropped_packets():
            assert not server.returncode
        else:
            server.wait()
    with_loss(rxe, run)


def test_linux_never_takes_an_ack_for_the_answer_to_a_read(rxe):
    """The server's second READ follows a SEND whose ACK is lost, and its response is lost twice."""
    server_command, client_command, success = cm.PROGRAMS["rping"](rxe.guest.address, 3)
    faults = ["--fault", "loss=1,opcode=ack,nth=3",
              "--fault", "loss=1,opcode=read-response,nth=2,count=2"]
    server = cm.start_listener(rxe.guest, *server_command)
    assert re.search(success, rxe.host.run(*client_command, options=faults).stdout)
    server.wait()


def test_ucmatose_with_loss(rxe, place):
    with_loss(rxe, lambda: cm.run_program("ucmatose", *place))


def test_perftest_with_loss(rxe, machines):
    with_loss(rxe, lambda: cm.run_perftest("ib_write_bw", *machines, machines[0].address,
                                           "-s", 4096))


def test_linux_hears_of_a_death(rxe):
    server = cm.start_listener(rxe.guest, "rping", "-s", "-a", rxe.guest.address)
    client = rxe.host.start("stdbuf", "-oL", "rping", "-c", "-a", rxe.guest.address, "-v")
    client.wait_for_output("rdma-ping-0")
    client.kill()
    server.wait_for_output("DISCONNECT EVENT")


def test_each_rejects_the_other_for_want_of_a_listener(rxe):
    Peer(rxe.host, rxe.guest.address).connect().expect("REJECTED", status=8)
    refused = rxe.guest.run("rping", "-c", "-a", rxe.host.address, expect=None)
    assert "RDMA_CM_EVENT_REJECTED, error 8" in refused.stdout
