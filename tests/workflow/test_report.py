import base64
from html.parser import HTMLParser

import pytest

import popsynth
from popsynth import Estimate, InputError, Result

NAME = r"<script>alert(1)</script> $\nope$ & [b]"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_a_report_is_whole_without_the_inputs_and_names_stay_text(tmp_path, write_knot):
    target = write_knot(tmp_path, "a&b $^$", f"name = '{NAME}'")
    result = popsynth.run(target, tmp_path / "knot.h5")
    target.with_suffix(".txt").unlink()
    other = Result(
        {"feedback.q_h": Estimate(1.25e53, unit="1/s", limit="upper")},
        flags={"a.b": "<i>Beware.</i>"},
        notes={"a.c": "<i>Assumed.</i>"},
    )
    popsynth.report([tmp_path / "knot.h5", other], tmp_path / "report.html")

    page = Page(tmp_path / "report.html")
    assert not {"script", "i", "link"} & {tag for tag, _ in page.tags}
    expected = [
        NAME,
        "a&b $^$.txt",
        "<i>Beware.</i>",
        "<i>Assumed.</i>",
        "< 1.25 × 1053",
        "interstellar (",
        "Sirressi et al. 2022",
    ]
    for text in [*expected, result.meta["stars"]["method"], *result.flags.values(), *result.notes.values()]:
        assert text in page.text
    pictures = [attributes["src"] for tag, attributes in page.tags if tag == "img"]
    assert len(pictures) >= 3
    assert all(
        base64.b64decode(source.removeprefix("data:image/png;base64,"))[1:4] == b"PNG" for source in pictures
    )
    links = {attributes["href"] for tag, attributes in page.tags if tag == "a"}
    assert links == {f"#{attributes['id']}" for _, attributes in page.tags if "id" in attributes}


def test_a_report_replaces_no_result_and_refuses_too_many(tmp_path):
    Result().write(tmp_path / "a.h5")
    with pytest.raises(InputError, match="is an input"):
        popsynth.report(tmp_path / "a.h5", tmp_path / "a.h5", overwrite=True)
    with pytest.raises(InputError, match="no-figures"):
        popsynth.report([tmp_path / "a.h5"] * 101, tmp_path / "a.html")
