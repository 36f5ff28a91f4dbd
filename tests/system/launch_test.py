"""`freeflow launch`. tests/middleware runs MPI with it."""

from pathlib import Path

import pytest

from tests.system.idle import idle, outcome
from tools.harness.host import finish, wait_until


def launch(host, count, script, *flags):
    return host.freeflow("launch", "-n", count, "--name=job", *flags, "--", "bash", "-c", script)


def test_each_container_has_its_rank_and_knows_all_the_others_at_once(user_host):
    names = "$(getent -s files hosts job-0 job-1 job-2 | wc -l)"
    script = f'echo $RANK $WORLD_SIZE $MASTER_ADDR $PET_NODE_RANK $(hostname) {names} "$(cat)"'
    lines = finish(launch(user_host, 3, script + "; sleep 1"), text="typed").splitlines()
    assert sorted(lines) == [
        "0 3 job-0 0 job-0 3 typed",
        "1 3 job-0 1 job-1 3 ",
        "2 3 job-0 2 job-2 3 ",
    ]


def test_the_first_failure_is_the_status_and_ends_every_process(host):
    script = "setsid sleep 300 & echo $!; [[ $RANK != 1 ]] || { read -r _ <go; exit 7; }; wait"
    host.run("mkfifo", "go")
    job = launch(host, 3, script)
    daemons = [Path("/proc", job.stdout.readline().strip()) for _ in range(3)]
    (host.scratch / "go").write_text("\n")
    assert outcome(job)[0] == 7
    assert not any(daemon.exists() for daemon in daemons) and host.status()["containers"] == []


@pytest.mark.parametrize("end", ["terminate", "kill"])
def test_the_containers_end_with_the_command_that_started_them(host, end):
    job = launch(host, 2, "echo up; exec sleep 300", "--once")
    assert job.stdout.readline() == "up\n"
    getattr(job, end)()
    assert outcome(job)[0] != 0
    wait_until(lambda: host.status()["containers"] == [], "the containers to end")


def test_with_once_the_remote_shell_runs_a_command_in_another_container(host):
    shell = "$HYDRA_LAUNCHER_EXEC"
    script = f"echo in | {shell} job-1 'cat; hostname;' exit 3; echo $?; {shell} far true"
    status, output = outcome(launch(host, 2, script, "--once"))
    assert status == 125 and output.startswith("in\njob-1\n3\n") and "far is none of" in output


def test_no_command_starts_if_a_container_cannot(host):
    idle(host, name="job-1")
    status, output = outcome(launch(host, 3, "echo started"))
    assert status == 125 and "job-1" in output and "started\n" not in output


@pytest.mark.parametrize(
    "words, status, fix",
    [
        ("-n 0 -- true", 125, "range"),
        ("-n 2 --name a.b -- true", 125, "letters, digits and dashes"),
        ("-n 2", 125, "no command"),
        ("-n 2 -- no-such-program", 127, "cannot run no-such-program"),
    ],
)
def test_a_mistake_is_named(host, words, status, fix):
    ended, output = outcome(host.freeflow("launch", *words.split()))
    assert (ended, fix in output) == (status, True), output
