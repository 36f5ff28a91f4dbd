"""libfabric, UCX, and Open MPI over each."""

import re

import pytest

from tools.harness.recipes import mpi_settings, pair, recipe

KIB, MIB = 1 << 10, 1 << 20
TRANSPORTS = pytest.mark.parametrize("transport", ["UCX", "libfabric"])


def test_fi_info_and_the_rma_example(carry):
    output = carry(recipe("libfabric"), 2 * MIB)
    for expected in ["FI_EP_MSG", "FI_EP_DGRAM", "written here: right", "read back: right"]:
        assert expected in output


@pytest.mark.parametrize(
    ("flags", "size"),
    [("verbs -e msg", MIB), ("verbs -e dgram", 1024), ("'verbs;ofi_rxm' -e rdm", MIB)],
)
def test_fi_pingpong(carry, flags, size):
    command = f"fi_pingpong -c -I 5 -S {size} -p {flags}"
    assert carry(pair(command, f"{command} 10.0.0.1"), 2 * 5 * size).count("=5 ") == 2


def test_the_ucx_recipe(carry):
    assert "Final:" in carry(recipe("UCX"), 100 * 64 * KIB)


@pytest.mark.parametrize(
    ("flags", "size"),
    [
        ("rc_verbs -t am_lat", 8),
        ("rc_verbs -t put_bw -D zcopy", 64 * KIB),
        ("rc_verbs -t get -D zcopy", 64 * KIB),
        ("rc_verbs -t fadd", 8),
        ("ud_verbs -t am_lat", 8),
        ("ud_verbs -t am_bw -D bcopy", KIB),
    ],
)
def test_ucx_perftest(carry, flags, size):
    client = f"ucx_perftest 10.0.0.1 -d rxe_ff0:1 -n 100 -w 10 -s {size} -x {flags}"
    assert re.search(r"Final: +100 ", carry(pair("ucx_perftest", client), 100 * size))


@TRANSPORTS
def test_every_kind_of_mpi_communication(carry, transport):
    output = carry(mpi_settings(transport) + recipe("Checking it"), 60 * MIB)
    assert output.count("on 4 ranks: right") == 6


@TRANSPORTS
def test_hpc_challenge(shell, carry, transport):
    (shell.folder / "hpccoutf.txt").unlink(missing_ok=True)
    assert "Success=1" in carry(mpi_settings(transport) + recipe("HPC Challenge"), 100 * MIB)


def test_training_gives_the_same_weights_as_over_tcp(shell, carry):
    before = shell.counters("bytes")
    # mpirun may print warnings of its own beside it.
    [over_tcp] = re.findall(r"loss .*\n", shell.run(recipe("Over TCP", "Training")))
    assert shell.counters("bytes") == before
    first_loss, last_loss = map(float, re.findall(r"\d\.\d{4}", over_tcp))
    assert last_loss < first_loss / 10
    for transport in ["UCX", "libfabric"]:
        assert over_tcp in carry(mpi_settings(transport) + recipe("Training"), 30 * 4 * 256 * KIB)
