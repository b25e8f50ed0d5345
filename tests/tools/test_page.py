"""Uses the page of `turnout dump --format html` in headless Chromium."""

import json
import shutil

import onnx
import pytest
from test_dump import DIGITS, HOSTILE, LOOP, TURNOUT, call, dump, write_absorbing, write_hostile

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

BOXES = """[...document.querySelectorAll("#graph .box")].map((box) => {
  const { left, top, right, bottom } = box.getBoundingClientRect();
  return [top, left, bottom, right];
})"""


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or pytest.skip("chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_page(browser, tmp_path, monkeypatch):
    """Fails the test if the page logs anything, throws, or asks for another file."""
    monkeypatch.setenv("TURNOUT_CACHE_DIR", str(tmp_path / "cache"))
    file = tmp_path / "page.html"
    page = browser.new_page(viewport={"width": 1440, "height": 900}, offline=True)
    problems = []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error.stack))
    page.on("request", lambda r: r.url == file.as_uri() or problems.append(r.url))

    def open_dump(model, *flags, stage="route"):
        dump(model, *flags, "--format", "html", "-o", file)
        page.goto(file.as_uri())
        if stage:
            choose_stage(page, stage)
        assert problems == []
        return page

    yield open_dump
    page.close()
    assert problems == []


def find(page, text):
    page.fill("#search", text)
    page.press("#search", "Enter")


def choose_stage(page, name):
    page.locator("#stages").get_by_text(name, exact=True).click()


def assert_no_boxes_overlap(page):
    boxes = sorted(page.evaluate(BOXES))
    for i, (_, left, bottom, right) in enumerate(boxes):
        for other in boxes[i + 1 :]:
            if other[0] >= bottom:
                break
            assert other[1] >= right or other[3] <= left


def test_a_click_shows_what_explain_says(open_page):
    model = [DIGITS, "--target", "cpu", "--target", "cuda:sm_90"]
    page = open_page(*model)
    nodes = json.loads(call(TURNOUT, "explain", *model))["nodes"]
    fused = [node for node in nodes if "computes" in node]
    expect(page.locator("#graph .fused")).to_have_count(len(fused))
    node = next(node for node in fused if node["rejected"])
    page.locator("#graph .fused").nth(fused.index(node)).click()
    details = page.locator("#details")
    expect(details.locator("h1")).to_have_text(node["name"])
    for text in ["f32[", node["kernel"], *node["origins"], *node["rejected"][0].values()]:
        expect(details).to_contain_text(text)
    details.get_by_text("as MLIR").first.click()
    expect(details.locator("pre").first).to_contain_text("llvm.func")
    page.keyboard.press("Escape")
    expect(details.locator("h1")).to_have_text("After route")


def test_devices_have_colours_and_copies_are_marked(open_page):
    page = open_page(DIGITS, "--target", "cuda:sm_90")
    expect(page.locator("#graph .copy")).to_contain_text(["Copy to cuda", "Copy to cpu"])
    stroke = "(box) => getComputedStyle(box).stroke"
    on_cuda = page.locator("#graph .fused .box").first.evaluate(stroke)
    assert open_page(DIGITS).locator("#graph .fused .box").first.evaluate(stroke) != on_cuda


def test_stepping_shows_what_each_pass_changed(open_page, tmp_path):
    page = open_page(write_absorbing(tmp_path))
    choose_stage(page, "cse")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#details h1")).to_have_text("After recognise")
    expect(page.locator("#details")).to_contain_text("Added (1)")
    expect(page.locator("#graph .node:has(circle)")).to_contain_text(["layer_norm"])
    page.locator("#details").get_by_text("variance").first.click()
    expect(page.locator("#stages .active")).to_contain_text("cse")
    # The selection follows the work into the node that takes it over.
    page.click("#next")
    expect(page.locator("#graph .node.selected")).to_contain_text("layer_norm")
    choose_stage(page, "import")
    while page.is_enabled("#next"):
        assert_no_boxes_overlap(page)
        page.click("#next")
    expect(page.locator("#details h1")).to_have_text("After route")


def test_search_finds_who_took_over_or_where_a_name_vanished(open_page, tmp_path):
    page = open_page(write_absorbing(tmp_path))
    find(page, "variance")
    expect(page.locator("#graph .fused.selected")).to_be_in_viewport()
    expect(page.locator("#details")).to_contain_text("variancein recognise")
    find(page, "dead")
    expect(page.locator("#details .notice")).to_contain_text("dead vanished in unplan")
    page.fill("#search", "no such name")
    expect(page.locator("#results")).to_have_text("0 results")


def test_the_arena_has_a_box_for_each_buffer(open_page):
    plan = json.loads(dump(DIGITS, "--format", "json"))["plan"]
    buffers = plan["arenas"][0]["buffers"]
    page = open_page(DIGITS)
    page.click("#tab-arena")
    expect(page.locator(".arena .mark")).to_have_count(len(buffers))
    page.locator(".arena .mark").first.click()
    expect(page.locator("#details h1")).to_have_text(plan["steps"][buffers[0]["first"]]["node"])
    page.click("#tab-profile")
    expect(page.locator("#charts")).to_contain_text("--profile")


def test_a_profile_adds_a_timeline_and_a_roofline(open_page):
    # With the batch open, a product has a step for one row and a step for more, and one runs.
    sized = (DIGITS, "--dim", "batch=4")
    steps = json.loads(dump(*sized, "--format", "json"))["plan"]["steps"]
    page = open_page(*sized, "--profile")
    expect(page.locator(".timeline .mark")).to_have_count(len(steps))
    expect(page.locator(".roofline .roof")).to_have_count(1)
    page.locator(".roofline .mark").last.click()
    expect(page.locator("#details")).to_contain_text("measured")
    expect(page.locator(".timeline .selected").first).to_be_attached()


def test_a_plan_an_early_stage_and_a_loop_open(open_page, tmp_path):
    call(TURNOUT, "compile", DIGITS, "--device", "cpu", "-o", tmp_path / "m.plan")
    page = open_page(tmp_path / "m.plan")
    page.locator("#graph .fused").first.click()
    page.get_by_text("as assembly").first.click()
    expect(page.locator("#details pre").first).to_contain_text("ret")
    open_page(DIGITS, "--after", "cse", stage=None)
    expect(page.locator("#details h1")).to_have_text("After cse")
    (tmp_path / "loop.tir").write_text(LOOP)
    find(open_page(tmp_path / "loop.tir"), "inner")
    expect(page.locator("#details")).to_contain_text("in body of")


def test_hostile_names_stay_text(open_page, tmp_path):
    page = open_page(write_hostile(tmp_path))
    shown = [
        HOSTILE[0].decode(),
        HOSTILE[1].decode(),
        r"line\0abreak\0d\0a// -----\0a\00\01\1b[31m\7f",
        HOSTILE[3].decode(errors="replace"),
    ]
    for i, name in enumerate([*shown, "__proto__", r"größe \2028 名前"]):
        find(page, name)
        expect(page.locator("#details h1")).to_have_text(f"plain{i}")
        expect(page.locator("#details")).to_contain_text(name)
    choose_stage(page, "import")
    expect(page.locator("img")).to_have_count(0)
    expect(page.locator("script")).to_have_count(2)


def write_layers(folder, in_metadata):
    """Twelve layers with a node that its exporter left unscoped, and two series that take turns."""
    lines = ['["/stem/Neg"] h0 = Neg(x)']
    for i in range(12):
        lines += [
            f'["/body/layer.{i}/norm/Norm"] n{i} = LayerNormalization(h{i}, g)',
            f'["Tanh_{i}"] t{i} = Tanh(n{i})',
            f'["/body/layer.{i}/MatMul"] h{i + 1} = MatMul(t{i}, w)',
        ]
    for i, name in enumerate(["mix.0", "gate.0", "mix.1", "gate.1"], 12):
        lines += [
            f'["/head/{name}/Size"] z{i} = Size(g)',
            f'["/head/{name}/Sin"] s{i} = Sin(h{i})',
            f'["/head/{name}/MatMul"] h{i + 1} = MatMul(s{i}, w)',
        ]
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 18]>
        g (float[n, 8] x, float[8, 8] w, float[8] g) => (float[n, 8] h16)
        {{ {" ".join(lines)} }}""")
    for node in model.graph.node if in_metadata else ():
        parts = node.name.split("/")[1:]
        scopes = [".".join(parts[:i]) for i in range(len(parts) + 1)]
        if parts:
            node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr(scopes))
            node.name = node.name.replace("/", "_").replace(".", "_")
    onnx.save(model, folder / "layers.onnx")
    return folder / "layers.onnx"


@pytest.mark.parametrize(("in_metadata", "name"), [(False, "layer.7/norm"), (True, "layer_7_norm")])
def test_it_opens_on_the_model_with_repeated_blocks_folded(open_page, tmp_path, in_metadata, name):
    page = open_page(write_layers(tmp_path, in_metadata), stage=None)
    details, blocks = page.locator("#details"), page.locator("#graph .block")
    expect(details).to_contain_text("The model as written49 nodes")
    names = ["layer.* \N{MULTIPLICATION SIGN}12", "mix.0", "gate.0", "mix.1", "gate.1"]
    expect(blocks.locator(".title:not(.time)")).to_have_text(names)
    expect(blocks.first).to_contain_text("36 nodes")
    blocks.first.click()
    expect(blocks).to_have_count(16)
    assert_no_boxes_overlap(page)
    details.get_by_text("body/layer.*", exact=True).click()
    expect(blocks).to_have_count(5)

    find(page, name)
    selected = page.locator("#graph .node.selected")
    expect(selected).to_contain_text("LayerNormalization")
    expect(selected).to_contain_text("f32[n, 8]")
    expect(selected).to_be_in_viewport()
    choose_stage(page, "route")
    find(page, name)
    expect(selected.locator(".title")).to_have_text("layer norm")


def write_large(folder, blocks=500):
    """Residual blocks that all read one mask, and whose four nodes do not fuse."""
    lines = ["%h0 = input() : f32[8, 8]", "%mask = input() : f32[8, 8]"]
    for i in range(blocks):
        lines += [
            f'%q{i} = matmul(%h{i}, %mask) "block{i}/query"',
            f'%k{i} = matmul(%mask, %h{i}) "block{i}/key"',
            f'%s{i} = matmul(%q{i}, %k{i}) "block{i}/scores"',
            f'%h{i + 1} = matmul(%s{i}, %h{i}) "block{i}/mix"',
        ]
    text = "\n".join(["turnout 1 graph {", *lines, f'output %h{blocks} "y" }}'])
    (folder / "large.tir").write_text(text)
    return folder / "large.tir"


def test_two_thousand_nodes(open_page, tmp_path):
    page = open_page(write_large(tmp_path))
    expect(page.locator("#graph .block")).to_contain_text(["block* \N{MULTIPLICATION SIGN}500"])
    page.uncheck("#folds")
    expect(page.locator("#graph .fused")).to_have_count(2000)
    assert_no_boxes_overlap(page)
    find(page, "block437/scores")
    selected = page.locator("#graph .node.selected")
    expect(selected).to_be_in_viewport()
    page.click("#previous")
    expect(selected).to_contain_text("block437/scores")
    expect(selected).to_be_in_viewport()
    page.click("#zoom-fit")
    expect(page.locator("#graph .output")).to_be_in_viewport()
