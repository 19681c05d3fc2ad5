"""What scripts/under-systemd checks, as root in its guest, with the units just as `service install` writes them."""

import json
import os
import sys
import threading
import traceback
from pathlib import Path

from support.model_api import ModelAPI, say, use
from under_systemd.guest import HOST_TOKEN, MODEL_KEY, TREADLE, Service, https_hosts, processes, sh, until

JOB = "sleep 7001"
START_JOB = use("shell__run", {"command": f"echo from the job > /tmp/note; exec {JOB}", "background": True})

HOOK_SECRET = "dummy-hook-secret"
BUG_HOOK = """
kind = "webhook"
scheme = "bearer"
secret = "${HOOK_SECRET}"
agent = "fixer"
prompt = "Fix it."
"""
FIXER = """
workspace = "/srv/app"
isolate = "clone"
verify.command = "grep fixed state"
finish = 'git -C "$TREADLE_REPOSITORY" push -q origin "$TREADLE_BRANCH"'
"""


def main():
    if "systemd.wants=checks.service" not in Path("/proc/cmdline").read_text():
        sys.exit("This adds users and services to the machine that it runs on. Use scripts/under-systemd.")
    print(sh("systemctl --version | head -n 1; bwrap --version; uname -sr"))
    with ModelAPI(api_key=MODEL_KEY) as model, https_hosts():
        system = Service(model, "root", "treadle", Path("/etc/treadle"), Path("/run/treadle/treadle.sock"))
        home = Path("/home/tester")
        user = Service(model, "tester", "tester", home / ".config/treadle", home / ".local/state/treadle/treadle.sock")
        plan = [(check, system) for check in SYSTEM_CHECKS] + [(check, user) for check in USER_CHECKS]
        plan = [(check, service) for check, service in plan if is_wanted(name_of(check, service))]
        failures = sum(not passes(check, service) for check, service in plan)
    print(f"{failures} of {len(plan)} checks failed" if failures else f"All checks passed ({len(plan)})")


def name_of(check, service):
    return f"{service.owner}: {check.__name__.replace('_', ' ')}"


def is_wanted(name):
    """Words that were given to the script choose the checks. The others all need the install."""
    words = os.environ.get("CHECKS", "").split(",")
    return any(word in name for word in words) or name.startswith("root: it installs")


def passes(check, service):
    name = name_of(check, service)
    try:
        check(service)
    except Exception:
        print(f"FAIL {name}\n{traceback.format_exc()}")
        return False
    print(f"pass {name}")
    return True


def run(command, **how):
    return use("shell__run", {"command": command}, **how)


def it_installs_for_the_machine(service):
    service.write_config()
    _add_a_webhook_that_fixes_a_repository(service)
    sh(f"{TREADLE} service install")
    service.write_credentials()
    (service.config / "credentials/HOOK_SECRET").write_text(HOOK_SECRET)
    sh("systemctl daemon-reload && ! systemctl start treadle")
    assert "status=217/USER" in sh("journalctl --sync && journalctl --unit treadle.socket")
    sh("systemd-sysusers && chgrp -R treadle /etc/treadle && chown -R treadle: /srv/app")
    sh("systemctl daemon-reload && systemctl enable treadle")
    assert service.systemctl("is-enabled treadle.socket") == "enabled"


def _add_a_webhook_that_fixes_a_repository(service):
    sh("git init -q /srv/app && echo broken > /srv/app/state && git -C /srv/app add .")
    sh("git -C /srv/app -c user.name=T -c user.email=t@example.com commit -qm Begin")
    sh(f"""echo 'webhooks.listen = "127.0.0.1:80"' >> {service.config}/treadle.toml""")
    files = {
        service.config / "agents.d/fixer.toml": FIXER,
        service.config / "triggers.d/bug.toml": BUG_HOOK,
        Path("/etc/systemd/system/treadle.socket.d/override.conf"): "[Socket]\nListenStream=127.0.0.1:80\n",
    }
    for path, text in files.items():
        path.parent.mkdir()
        path.write_text(text)


def it_installs_for_a_user(service):
    sh(f"useradd --create-home {service.owner} && loginctl enable-linger {service.owner}")
    sh(f"systemctl start user@$(id -u {service.owner})")
    service.write_config()
    service.sh(f"{TREADLE} service install --user")
    service.write_credentials()
    service.systemctl("daemon-reload")
    service.systemctl("enable --now treadle")
    assert service.show("ActiveState") == "active"


def a_request_on_the_socket_starts_the_daemon(service):
    service.systemctl("start treadle.socket")
    assert service.show("ActiveState") == "inactive"
    assert sh(f"stat -c '%U %G %a' {service.socket}") == "treadle treadle 660"

    assert service.api("tasks")["items"] == []

    until("the daemon to say that it is ready", lambda: service.show("ActiveState") == "active")
    assert service.show("StatusText") == "Idle; $0.00 of $25.00 in 24 h"
    status = Path("/proc", service.show("MainPID"), "status").read_text()
    for confinement in ("NoNewPrivs:\t1", "Seccomp:\t2", "CapBnd:\t0000000000000000"):
        assert confinement in status, status


def the_daemon_sees_no_home_or_disk_and_a_read_only_system(service):
    sh("mkdir -p /home/someone && touch /tmp/outside")
    as_the_daemon_sees = f"nsenter --mount --target {service.show('MainPID')}"

    assert sh(f"{as_the_daemon_sees} find /home /tmp /dev -name someone -o -name outside -o -name vda") == ""
    assert "Read-only file system" in sh(f"! {as_the_daemon_sees} touch /srv/new 2>&1")


def doctor_finds_nothing_wrong(service):
    checks = json.loads(service.sh(f"{TREADLE} doctor --json"))
    assert [check for check in checks if check["status"] != "ok"] == [], checks
    assert "bubblewrap works" in [check["detail"] for check in checks], checks


def commands_and_a_job_share_a_sandbox_that_ends_with_the_task(service):
    looked = threading.Event()
    read_note = run("until [ -s /tmp/note ]; do sleep 1; done; cat /tmp/note")
    read_keys = run(f"env; cat {service.config}/credentials/* /run/credentials/*/* /run/user/*/credentials/*/*")
    service.model_will(START_JOB, read_note, read_keys, say("Done.", hold=looked))
    task = service.submit()
    try:
        (job,) = until("the job to start", lambda: processes(JOB))
        assert job.owner() == service.runs_as
        assert "/treadle.service" in (job / "cgroup").read_text()
        daemon = Path("/proc", service.show("MainPID"))
        for namespace in ("ns/user", "ns/mnt", "ns/pid", "ns/net"):
            assert (job / namespace).readlink() != (daemon / namespace).readlink(), namespace
    finally:
        looked.set()

    _, note, keys = service.finish(task)
    assert "from the job" in note, note
    assert "PATH=" in keys and MODEL_KEY not in keys and HOST_TOKEN not in keys, keys
    assert not processes(JOB)


def the_proxy_reaches_the_named_host_and_no_other(service):
    assert sh("curl -sS https://other.test/") == "served to a stranger"
    service.model_will(
        run("curl -sS https://named.test/"),
        run("curl -sS https://other.test/"),
        run("curl -sS --noproxy '*' --insecure https://127.0.0.2/"),
        say("Done."),
    )
    task = service.submit()

    named, other, direct = service.finish(task)
    assert "served with the token" in named, named
    assert "served" not in other and "not one of the hosts" in other, other
    assert "Failed to connect" in direct, direct
    network = service.api(f"tasks/{task}")["network"]
    assert network["reached"] == ["named.test:443"], network
    assert [refusal["host"] for refusal in network["refused"]] == ["other.test:443"], network


def a_command_reads_an_attachment_and_cannot_change_it(service):
    service.sh("echo north,1200 > ~/sales.csv")
    service.model_will(run('cd "$TREADLE_ATTACHMENTS" && cat sales.csv && touch sales.csv'), say("Done."))

    (result,) = service.finish(service.sh(f"{TREADLE} submit Go. --attach ~/sales.csv"))
    assert "north,1200" in result and "Read-only file system" in result, result


def a_webhook_on_a_port_that_systemd_holds_gives_a_verified_and_pushed_fix(service):
    service.model_will(say("Done."), run("echo fixed > state"), say("Done."))

    answer = sh(f"curl -sS --fail-with-body -H 'Authorization: Bearer {HOOK_SECRET}' -d {{}} 127.0.0.1/hooks/bug")

    task = json.loads(answer)["id"]
    service.finish(task)
    assert service.api(f"tasks/{task}")["verified"]
    assert sh(f"runuser -u treadle -- git -C /srv/app show treadle/{task}:state") == "fixed"


def the_shell_server_runs_as_a_service_of_its_own(service):
    drop_in = service.config / "servers.d/own.json"
    service.systemctl("start treadle-server@shell")
    until("its socket", Path("/run/treadle-shell/mcp.sock").is_socket)
    drop_in.write_text('{"shell": {"socket": "/run/treadle-shell/mcp.sock"}}')
    try:
        until("the drop-in to load", lambda: "own.json" in json.dumps(service.api("servers")))
        looked = threading.Event()
        service.model_will(START_JOB, say("Done.", hold=looked))
        task = service.submit()
        (job,) = until("the job to start", lambda: processes(JOB))
        assert "/treadle-server@shell.service" in (job / "cgroup").read_text()
        looked.set()
        service.finish(task)
    finally:
        drop_in.unlink()
        service.systemctl("stop treadle-server@shell")
    until("the drop-in to go", lambda: "own.json" not in json.dumps(service.api("servers")))


def a_command_that_the_kernel_kills_for_its_memory_fails_alone(service):
    daemon = service.show("MainPID")
    service.systemctl("set-property --runtime treadle MemoryMax=700M")
    service.model_will(run("python3 -c 'b\"x\" * 10**9'"), run("echo still here"), say("Done."))

    killed, after = service.finish(service.submit())

    service.systemctl("set-property --runtime treadle MemoryMax=infinity")
    assert "Memory cgroup out of memory: Killed process" in sh("dmesg"), killed
    assert "still here" in after, after
    assert service.show("MainPID") == daemon


def a_reload_reads_the_config_in_the_same_process(service):
    daemon, reloads = service.show("MainPID"), service.log().count("config reloaded")

    service.systemctl("reload treadle")

    until("the log to tell of a reload", lambda: service.log().count("config reloaded") > reloads)
    until("the reload to end", lambda: service.show("ActiveState") == "active")
    assert service.show("MainPID") == daemon


def a_restart_drains_and_ends_the_job_and_the_task_goes_on(service):
    draining = threading.Event()
    service.model_will(START_JOB, run("cat /tmp/note", hold=draining), say("Done."))
    task, daemon = _task_with_a_job_and_a_call_in_flight(service)

    service.systemctl("restart --no-block treadle")
    until("the drain", lambda: service.show("StatusText") == "Draining")
    draining.set()

    _goes_on_without_its_job(service, task, daemon)
    assert len(service.model.requests) == 3, "the call in flight was not left to finish"
    assert service.show("NRestarts") == "0"


def kill_9_ends_the_job_and_the_task_goes_on(service):
    never_answered = say("Lost.", hold=threading.Event())
    service.model_will(START_JOB, never_answered, run("cat /tmp/note"), say("Done."))
    task, daemon = _task_with_a_job_and_a_call_in_flight(service)

    sh(f"kill -9 {daemon}")

    _goes_on_without_its_job(service, task, daemon)


def _task_with_a_job_and_a_call_in_flight(service):
    task = service.submit()
    until("the job, and the next call of the model", lambda: processes(JOB) and len(service.model.requests) == 2)
    return task, service.show("MainPID")


def _goes_on_without_its_job(service, task, old_daemon):
    # No request is made until then, since the socket would start the daemon even if the service did not.
    until("a new daemon", lambda: service.show("MainPID") not in ("0", old_daemon))
    assert not processes(JOB)
    note = service.finish(task)[-1]
    assert "No such file" in note, note
    assert "Your sandbox was closed" in json.dumps(service.model.requests[-1].body)


def the_watchdog_is_fed_and_replaces_a_frozen_daemon(service):
    daemon, fed_at = service.show("MainPID"), service.show("WatchdogTimestampMonotonic")
    until("a ping", lambda: service.show("WatchdogTimestampMonotonic") != fed_at)
    assert service.show("MainPID") == daemon

    sh(f"kill -STOP {daemon}")

    until("a new daemon", lambda: service.show("MainPID") not in ("0", daemon))
    assert "Failed with result 'watchdog'" in sh("journalctl --unit treadle --output cat")
    assert "most recent call first" in service.log()
    assert service.api("tasks")["items"]


def it_stops_cleanly(service):
    until("the daemon to be ready", lambda: service.show("ActiveState") == "active")

    service.systemctl("disable --now treadle treadle.socket")

    assert (service.show("ActiveState"), service.show("Result")) == ("inactive", "success")
    assert not os.path.lexists(service.socket)


def a_mistake_in_the_config_is_logged_and_not_retried(service):
    (service.config / "agents.d/broken.toml").write_text("modle = 1")

    sh("! systemctl start treadle")

    (service.config / "agents.d/broken.toml").unlink()
    assert (service.show("ActiveState"), service.show("ExecMainStatus")) == ("failed", "2")
    assert "unknown key modle" in sh("journalctl --sync && journalctl --unit treadle")


def it_does_not_start_without_a_credentials_file(service):
    (service.config / "credentials/MODEL_KEY").unlink()

    sh("! systemctl start treadle")

    assert "status=243/CREDENTIALS" in sh("journalctl --sync && journalctl --unit treadle")
    service.systemctl("stop treadle.socket treadle")


SYSTEM_CHECKS = (
    it_installs_for_the_machine,
    a_request_on_the_socket_starts_the_daemon,
    the_daemon_sees_no_home_or_disk_and_a_read_only_system,
    commands_and_a_job_share_a_sandbox_that_ends_with_the_task,
    the_proxy_reaches_the_named_host_and_no_other,
    a_command_reads_an_attachment_and_cannot_change_it,
    a_webhook_on_a_port_that_systemd_holds_gives_a_verified_and_pushed_fix,
    doctor_finds_nothing_wrong,
    a_command_that_the_kernel_kills_for_its_memory_fails_alone,
    a_reload_reads_the_config_in_the_same_process,
    a_restart_drains_and_ends_the_job_and_the_task_goes_on,
    kill_9_ends_the_job_and_the_task_goes_on,
    the_watchdog_is_fed_and_replaces_a_frozen_daemon,
    the_shell_server_runs_as_a_service_of_its_own,
    it_stops_cleanly,
    a_mistake_in_the_config_is_logged_and_not_retried,
    it_does_not_start_without_a_credentials_file,
)
USER_CHECKS = (
    it_installs_for_a_user,
    commands_and_a_job_share_a_sandbox_that_ends_with_the_task,
    the_proxy_reaches_the_named_host_and_no_other,
    it_stops_cleanly,
)

if __name__ == "__main__":
    main()
