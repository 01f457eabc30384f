import json
import re
import shlex
import subprocess
import sys

import pytest
import yaml
from support import udet

from udet_ros import __version__
from udet_ros.cli.main import build_parser
from udet_ros.io.images import write_image
from udet_ros.messages.outputs import OUTPUTS
from udet_ros.models.imported.layout import Layout
from udet_ros.ros.settings import NodeSettings
from udet_ros.settings import CameraSettings, Settings
from udet_ros.utils.files import SHARE, read_yaml

PAGES = [SHARE / "README.md", *sorted(SHARE.glob("docs/*.md"))]
SCHEMAS = (NodeSettings, Settings, CameraSettings)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("udet ")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_resolve(page):
    for command in commands(page):
        assert build_parser().parse_args(command).command == command[0]
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.is_file(), path
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in target.read_text().lower(), anchor


def test_the_offline_page_runs(drive, street, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / drive.parent.name).symlink_to(drive.parent)
    write_image(tmp_path / "street.png", street)
    page = SHARE / "docs/offline.md"
    assert [udet(*command) for command in commands(page)] == [0] * 4
    for code in blocks(page, "python"):
        assert subprocess.check_output([sys.executable, "-c", code])


def test_the_reference_and_the_parameter_file_follow_the_declarations():
    reference = (SHARE / "docs/node.md").read_text()
    values = read_yaml(SHARE / "config/detector.yaml")["/**"]["ros__parameters"]
    for schema in SCHEMAS:
        assert schema(**{name: values.pop(name) for name in schema.model_fields}) == schema()
        for name, rules in schema.model_json_schema()["properties"].items():
            (row,) = re.findall(
                rf"^\| `{name}` \| `{re.escape(json.dumps(rules['default']))}` .*", reference, re.M
            )
            assert rules["description"] in row
            assert str(rules.get("maximum", "")) in row
    assert not values
    assert all(f"| `{topic}` | `{output.type}`" in reference for topic, output in OUTPUTS.items())


def test_the_rviz_layout_shows_the_nodes_topics_with_displays_of_their_type():
    kinds = {"Image": "Image", "Map": "OccupancyGrid", "MarkerArray": "MarkerArray"}
    displays = read_yaml(SHARE / "config/udet.rviz")["Visualization Manager"]["Displays"]
    shown = {d["Topic"]["Value"]: d["Class"].split("/")[1] for d in displays if "Topic" in d}
    assert shown.pop("points") == "PointCloud2"
    assert set(shown) == {"overlay", "heatmap", "markers", "risk_grid", "keep_out"}
    assert all(OUTPUTS[topic].type.endswith(kinds[display]) for topic, display in shown.items())


@pytest.mark.parametrize("name", ["setup.py", "package.xml", "CHANGELOG.md"])
def test_the_version_is_the_same_everywhere(name):
    assert __version__ in (SHARE / name).read_text()


def test_the_layout_of_an_onnx_detector_is_shown_with_every_field_at_its_default():
    (block,) = blocks(SHARE / "docs/own-detector.md", "yaml")
    fields = yaml.safe_load(block)
    del fields["onnx"]
    assert set(fields) == set(Layout.model_fields)
    assert Layout(**fields) == Layout(classes=fields["classes"], outputs=fields["outputs"])
