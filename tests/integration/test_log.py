import json
import os
import subprocess
import threading
import time

from tests.harness import entry, free_port, until

LINES = 200_000
TWENTY_MEGABYTES = f"seq -f '%099.0f' {LINES}"


def test_a_slow_reader_costs_no_timeout_and_every_gap_is_marked_where_it_is(box):
    text = entry("a", "@reboot", TWENTY_MEGABYTES, "timeout=8s")
    scheduler = box.start(text, "--log-format", "json", stdout=subprocess.PIPE)
    chunks, hurry = [], threading.Event()

    def read():
        while chunk := os.read(scheduler.stdout.fileno(), 64 << 10):
            chunks.append(chunk)
            hurry.wait(0.1)

    (reader := threading.Thread(target=read, daemon=True)).start()
    box.wait_for("a", "succeeded", timeout=12)
    hurry.set()
    assert box.stop() == 0
    reader.join()
    scheduler.stdout.close()
    records, number = [json.loads(line) for line in b"".join(chunks).splitlines()], 0
    for record in records:
        if record.get("event") == "dropped":
            number += record["lines"]
        elif record.get("event") == "output":
            number += 1
            assert int(record["msg"]) == number
    assert number == LINES
    assert {"dropped", "end"} <= {record.get("event") for record in records}


def test_a_stop_says_what_a_slow_reader_never_got(box):
    scheduler = box.start(entry("a", "@reboot", "seq 100000"), stdout=subprocess.PIPE)
    box.wait_for("a", "succeeded")
    scheduler.terminate()
    last = b""
    with scheduler.stdout:
        while chunk := os.read(scheduler.stdout.fileno(), 64 << 10):
            last = chunk
            time.sleep(0.05)
    assert b"log lines dropped here" in last.splitlines()[-1]


def test_a_file_gets_every_line_of_many_floods_at_once(box):
    box.start("".join(entry(f"j{n}", "@reboot", "seq 30000") for n in range(40)))
    box.wait_for(None, "succeeded", 40)
    assert box.stop() == 0
    assert box.log.count("stdout|") == 40 * 30000


def test_passed_through_output_leaves_every_line_of_the_json_log_json(box):
    command = """echo '{"own":  1}'; echo plain; echo '{broken' >&2; printf unfinished"""
    box.start(entry("a", "@reboot", command), "--log-format", "json", "--passthrough")
    box.wait_for("a", "succeeded")
    assert box.stop() == 0
    messages = {json.loads(line).get("msg") for line in box.lines("log")}
    assert {"plain", "{broken", "unfinished"} <= messages
    assert '{"own":  1}' in box.lines("log")


def test_a_refusal_to_start_is_json(box):
    box.write("bad", "0 25 * * * x\n")
    [line] = box.run("run", "bad", "--log-format", "json", expect=1).stderr.splitlines()
    assert "hour 25" in json.loads(line)["msg"]


def test_the_json_log_is_json_with_the_dashboard_and_failing_alerts(box):
    alerts = f"notify=json://127.0.0.1:{free_port()} notify-command=false"
    flags = ("--log-format", "json", "--web", f"127.0.0.1:{free_port()}")
    box.start(entry("a", "@reboot", "false", alerts), *flags)
    box.wait_for("a", "failed")
    until(lambda: "alert" in box.log)
    assert box.stop() == 0
    assert any("Dashboard" in each["msg"] for each in list(map(json.loads, box.lines("log"))))
