"""The HTML report, opened in a real browser."""

import html
import json
import subprocess

HOSTILE = (
    """<script>document.title='owned'</script><img src=x onerror="document.title='owned'">&amp;"""
)


def test_the_page_shows_every_part_and_runs_nothing(cli, tmp_path):
    arm = json.dumps({"name": HOSTILE, "loader": "headrace", "share": False})
    args = ["model:tiny", "--ranks", 2, "--repeats", 2, "--sharding", "tp-inner", "--arm", arm]
    cli("bench", "weights", *args, "--name", HOSTILE, "--out", tmp_path)
    markup = cli("report", tmp_path, "--format", "html").stdout
    page = tmp_path / "report.html"
    # Without its content policy, so that the escaping alone is what holds.
    page.write_text(markup.replace("Content-Security-Policy", "unused"))

    offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-background-networking"]
    browser = ["chromium", "--headless", "--no-sandbox", f"--user-data-dir={tmp_path}/profile"]
    command = [*browser, *offline, "--dump-dom", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout

    assert "<title>Headrace: weights</title>" in dom
    assert "<script" not in dom
    assert "<img" not in dom
    assert "://" not in markup
    assert html.escape(HOSTILE, quote=False) in dom
    parts = [
        "Verdict",
        'class="answer"',
        "Median time",
        "first byte p50",
        "share=false",
        "Bytes that each host",
        "Throughput during",
        "rank 1</text>",
    ]
    parts += ["times over-read", "Environment"]
    places = [dom.index(part) for part in parts]
    assert places == sorted(places)
