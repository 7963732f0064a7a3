import csv
import re
from html.parser import HTMLParser

from report_helpers import log_run

from lightning_rl.reports.formats import escape_latex

SPECIAL_CHARACTERS = """=1+1 <script>alert("x")</script> ' OR name LIKE '% $a_{b}\\input|*&"""


class HtmlContentParser(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.urls, self.text_nodes = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.urls += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text_nodes.append(data)


def test_names_are_escaped_in_every_format(cli, workdir):
    name = SPECIAL_CHARACTERS
    log_run(1, -3, algo=name, env=name, name=name, history={"eval/return": {50: 1, 100: 2}, "run/seconds": {100: 1}})
    log_run(1, 999, name="another")
    assert cli("report", name, "--out", "out")[0] == 0

    page = HtmlContentParser((workdir / "out/index.html").read_text())
    assert "script" not in page.tags and page.text_nodes.count(name) >= 4
    assert "img" in page.tags and all(url.startswith(("#", "data:")) for url in page.urls)
    (row,) = csv.DictReader((workdir / "out/runs.csv").read_text().splitlines())
    assert row["study"] == row["method"] == row["setting/env"] == f"'{name}" and row["return"] == "-3.0"
    markdown = (workdir / "out/report.md").read_text()
    score_line = next(line for line in markdown.splitlines() if "-3.00" in line)
    assert "<script" not in markdown and len(re.findall(r"(?<!\\)\|", score_line)) == 4
    latex = (workdir / "out/tables/return.tex").read_text()
    score_line = next(line for line in latex.splitlines() if "-3.00" in line)
    assert r"\input" not in latex and len(re.findall(r"(?<!\\)&", score_line)) == 2
    assert (workdir / "out/figures/learning_frames.pdf").read_bytes().startswith(b"%PDF")


def test_latex_special_characters_are_escaped():
    expected = r"{[}a{]}\_50\% \textbackslash{}x \textless{}\$\textgreater{} $\pm$"
    assert escape_latex("[a]_50%\n\n\\x <$> ±") == expected


def test_report_lists_excluded_runs_when_none_finished(cli, workdir):
    log_run(1, 1, status="FAILED")
    assert cli("report", "study")[0] == 0
    assert "ddqn CartPole-v1 seed=1" in (workdir / "report/index.html").read_text()


def test_files_of_earlier_report_are_deleted_and_other_files_remain(cli, workdir):
    for name in ("tables/success.tex", "tables/notes.tex", "figures/ablation.pdf", "figures/diagram.pdf"):
        (workdir / "report" / name).parent.mkdir(parents=True, exist_ok=True)
        (workdir / "report" / name).touch()
    log_run(1, 1, status="FAILED")
    assert cli("report", "study")[0] == 0
    assert {path.name for path in workdir.glob("report/*/*")} == {"gaps.tex", "notes.tex", "diagram.pdf"}


def test_unknown_study_and_invalid_output_directory_are_rejected(cli, workdir):
    log_run(1, 1)
    (workdir / "file").touch()
    status, _, stderr = cli("report", "stuby")
    assert status == 2 and "Did you mean 'study'?" in stderr
    status, _, stderr = cli("report", "study", "--out", "file")
    assert status == 2 and "Cannot write to the output directory file" in stderr
