"""A run's page, in headless Chromium."""

from playwright.sync_api import expect

from tests.harness import entry
from tests.integration.test_web import MARKUP, Site, page  # noqa: F401

# ruff: noqa: F811

SHOWN = {
    b"10%\r50%\r100%\r\n": "100%",
    b"abcdef\rXY\n": "XYcdef",
    b"abcdef\rXY\x1b[K\n": "XY",
    b"abc\x1b[2K\x1b[1Gd\n": "d",
    b"abc\b\x1b[1K!\n": "  !",
    b"\b\bab\bc\n": "ac",
    b"\x1b[1;38;2;250;0;0mred\x1b[m \x1b[38:5:21mblue\x1b[0m\n": "red blue",
    b"\x1b]0;title\x07\x1b[?25l\x1b[2J\x1b(B\x00a\n": "a",
    b"\x1b]8;;javascript:x\x1b\\link\x1b]8;;\x1b\\\n": "link",
    b"a\x1b]never ended\n": "a",
    "é€😀\n".encode() + b"\xff\n": "é€😀\n\ufffd",
    MARKUP.encode() + b"\n": MARKUP,
}
BYTE_BY_BYTE = """async (bytes) => {
    const { Terminal } = await import("/static/terminal.js");
    let shown = "";
    const terminal = new Terminal((line) => (shown += line.map((s) => s.text).join("") + "\\n"));
    for (const byte of bytes) {
        terminal.write("stdout", Uint8Array.of(byte));
        terminal.write("stderr", new TextEncoder().encode("\\x1b[m"));
    }
    return shown;
}"""
WORST_CONTRAST = """(output) => {
    const canvas = new OffscreenCanvas(1, 1).getContext("2d");
    const light = (...layers) => {
        for (canvas.fillStyle of layers) canvas.fillRect(0, 0, 1, 1);
        const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data]
            .map((value) => ((value / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const card = getComputedStyle(output).backgroundColor;
    return Math.min(...[...output.querySelectorAll(".row span")].map((span) => {
        const style = getComputedStyle(span);
        const ratio = light(style.color) / light(card, style.backgroundColor);
        return Math.max(ratio, 1 / ratio);
    }));
}"""
FROM_END = "output => output.scrollHeight - output.scrollTop - output.clientHeight"


def visit(page, site, run):
    page.goto(site.link)
    page.goto(f"{site.url}/runs/{run}")
    return page.locator("#output")


def test_output_is_shown_as_a_terminal_would_however_it_is_split(box, page):
    printed, shown = b"".join(SHOWN), "".join(f"{line}\n" for line in SHOWN.values())
    (box.folder / "printed").write_bytes(printed)
    inks, papers = [*range(30, 38), 90], range(40, 50)
    box.write("colours", "".join(f"\x1b[{ink};{paper}m#" for ink in inks for paper in papers))
    site = Site(box, crontab=entry("say", "@manual", "cat printed; cat colours >&2"))
    output = visit(page, site, box.json("trigger", "say", "--wait")["id"])
    expect(output.locator(".stderr")).to_have_text("#" * 90)
    assert "".join(output.locator(".row:not(.stderr)").all_text_contents()) == shown
    assert page.evaluate(BYTE_BY_BYTE, list(printed)) == shown
    assert output.locator(".ink-red.bold").all_text_contents() == ["red"]
    assert output.locator("img, a").count() == 0
    label = "row => getComputedStyle(row, '::before').content"
    assert output.locator(".stderr").evaluate(label) == '"err"'
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        assert output.evaluate(WORST_CONTRAST) >= 4.5
    page.get_by_label("Search output").fill("É€")
    expect(page.locator("#matches")).to_have_text("1 of 1 line")
    expect(output.locator("[aria-current]")).to_have_text("é€😀")


def test_the_end_is_followed_until_the_reader_scrolls_up_and_gaps_are_marked(box, page):
    wait = "until [ -e {} ]; do sleep 0.1; done".format
    command = f"seq 200; {wait('a')}; seq 201 300; {wait('b')}; seq 301 400; {wait('c')}"
    crontab = entry("talk", "@manual", f"{command}; seq 500000", "max-output=8K")
    crontab += entry("flood", "@manual", "seq -f '\\%0999g' 3000", "max-output=8M")
    site = Site(box, crontab=crontab)
    output = visit(page, site, box.json("trigger", "talk")["runs"][0])
    rows = output.locator(".row")
    expect(rows).to_have_count(200)
    box.write("a", "")
    expect(rows).to_have_count(300)
    assert output.evaluate(FROM_END) < 2 < output.evaluate("output => output.scrollTop")
    output.evaluate("output => output.scrollTop = 50")
    box.write("b", "")
    expect(rows.last).to_have_text("400")
    assert rows.all_text_contents() == [f"{number}\n" for number in range(1, 401)]
    assert output.evaluate("output => output.scrollTop") == 50
    page.get_by_role("button", name="Go to end").click()
    box.write("c", "")
    expect(rows.last).to_have_text("500000")
    expect(output.locator(".gap").first).to_contain_text("bytes of output not kept")
    assert output.evaluate(FROM_END) < 2

    visit(page, site, box.json("trigger", "flood", "--wait")["id"])
    expect(output.locator(".gap")).to_contain_text("902,848 bytes of output not shown")


def test_a_run_is_shown_with_its_own_command_its_values_and_its_slot(box, page):
    first = entry("count", "@manual", 'echo N=7 >> "$PYCRON_OUTPUT"')
    site = Site(box, crontab=first + entry("use", "@after count", "exit 3", "shards=2"))
    box.run("trigger", "count")
    box.wait_for("use", "failed", 2)
    box.write("crontab", first + entry("use", "@after count", "nonesuch; true", "shards=2"))
    box.run("reload")
    assert "N=7" in site.call("/runs/1")[1].partition("Values out")[2]
    visit(page, site, box.runs("use")[0]["id"])
    facts = ["pycron rerun use", "exit 3", "nonesuch; true", "PYCRON_IN_N=7"]
    expect(page.locator("#facts code")).to_have_text(facts)
    questions = []
    page.on("dialog", lambda dialog: (questions.append(dialog.message), dialog.accept()))
    page.get_by_role("button", name="Rerun use").click()
    expect(page.locator("#attempts tbody tr")).to_have_count(4)
    assert ["Run use again" in question for question in questions] == [True]
    box.wait_for("use", "succeeded", 2)
    page.goto(f"{site.url}/runs/{box.runs('use')[-1]['id']}")
    expect(page.locator(".doubt")).to_contain_text("nonesuch")
    expect(page.locator("#attempts tbody tr")).to_have_count(4)


def test_rerun_is_offered_only_where_it_can_work(box):
    site = Site(
        box, crontab=entry("gone", "@manual", "echo last words") + entry("b", "@manual", ":")
    )
    task = box.json("submit", "--wait", "--", "true")["id"]
    run = box.json("trigger", "gone", "--wait")["id"]
    box.write("crontab", entry("b", "@manual", ":"))
    box.run("reload")
    assert f"/api/runs/{task}/rerun" in site.call(f"/runs/{task}")[1]
    status, html = site.call(f"/runs/{run}")
    assert (status, "/rerun" in html) == (200, False)
    assert "last words" in html.partition("<noscript>")[2]
    assert site.call(f"/runs/{run}/feed?offset=x")[0] == 400
    assert site.call(f"/runs/{run}/feed", Authorization="")[0] == 401
