"""Isolation in classroom mode: visitors cannot reach server files, other models or each other's work."""

import io
import json
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

import samplerlab as sl
from samplerlab.analysis.presets import store
from samplerlab.analysis.storage.data_directory import use_data_directory

SLOW_QUERY = {"chain": "slow", "max_tokens": 2000, "min_tokens": 2000}
ARCHIVE_LABEL = "A downloaded run"


@pytest.fixture(scope="module")
def first_model(classroom):
    return sl.load_model(str(classroom.models["first"]), device="cpu")


def open_small_run_form(visitor, **query):
    return visitor.open_tab("compare", max_tokens=4, **query).set_value("Prompt count", 3).set_value("Samples", 1)


def build_unfinished_archive(model, tmp_path, prompts=("a", "b"), **changes):
    """Return the archive of a run with no texts, with `changes` applied to its plan."""
    files = sl.compare(model, list(prompts), "top_k(3)", max_tokens=2, mauve=False, out=tmp_path / "run").encode_files()
    manifest, data = json.loads(files["run.json"]), io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("run.json", json.dumps(manifest | {"plan": manifest["plan"] | changes, "mauve": True}))
        archive.writestr("prompts.jsonl", files["prompts.jsonl"])
    return data.getvalue()


def test_concurrent_visitors_each_get_the_text_of_their_own_model_chain_and_seed(
    classroom, connect_client, first_model
):
    models = {"first": first_model, "second": sl.load_model(str(classroom.models["second"]), device="cpu")}
    chains = ["top_p(0.9)", "mirostat_v2(3, 0.5)", "penalties(repeat=1.5) | min_p(0.05)"]
    requests = [(name, chain, seed) for name in models for chain in chains for seed in (1, 2)]
    length = {"max_tokens": 24, "min_tokens": 24}

    def generate_texts(name, chain, seed):
        return (
            connect_client()
            .open_tab("generate", model=name, prompt="Hi", chain=chain, seed=seed, **length)
            .wait_until_idle()
            .texts
        )

    with ThreadPoolExecutor(len(requests)) as pool:
        texts = list(pool.map(generate_texts, *zip(*requests, strict=True)))
    assert texts == [[sl.generate(models[n], "Hi", chain, seed=seed, **length)[0].text] for n, chain, seed in requests]
    assert len(set(map(tuple, texts))) == len(requests)


def test_an_error_and_a_closed_tab_do_not_affect_other_visitors(classroom, connect_client, first_model):
    def assert_other_visitor_can_generate():
        tab = connect_client().open_tab("generate", prompt="x", chain="top_k(5)", max_tokens=4).wait_until_idle()
        assert tab.texts == [sl.generate(first_model, "x", "top_k(5)", max_tokens=4)[0].text]

    steps, slow_tab = classroom.data_directory / "steps", connect_client().open_tab("generate", **SLOW_QUERY)
    slow_tab.wait_until(lambda: slow_tab.texts)
    for page, prompt in (("generate", "x"), ("explore", "xyz"), ("score", "")):
        failed = (
            connect_client().open_tab(page, prompt=prompt, text="wxyz", chain="broken", min_tokens=8).wait_until_idle()
        )
        assert "No such file or directory: 'missing.txt'" in "".join(failed.alerts)  # without its directory
    assert_other_visitor_can_generate()
    shown = slow_tab.rerun_script().view["parts"]["text0"]
    slow_tab.wait_until(lambda: slow_tab.view["parts"]["text0"] != shown)
    assert "Generating" in slow_tab.view["parts"]["text0"] and not any(slow_tab.alerts)
    slow_tab.close_socket()
    assert_other_visitor_can_generate()
    step_count = steps.stat().st_size
    assert_other_visitor_can_generate()
    assert steps.stat().st_size == step_count


def test_a_slider_and_a_short_text_do_not_wait_for_a_long_run(connect_client):
    run = (
        connect_client()
        .open_tab("compare", **SLOW_QUERY)
        .set_value("Prompt count", 1)
        .set_value("Samples", 17)
        .click_button("Run")
    )
    run.wait_until(lambda: "Generating" in run.page_source)
    student = connect_client()
    assert (
        "kept 7 of 257"
        in student.open_tab("explore", chain="top_k(9)").send_drag("set", 0, 0, "k", "7").view["parts"]["cards0"]
    )
    assert (
        "4 tokens" in student.open_tab("generate", max_tokens=4, min_tokens=4).wait_until_idle().view["parts"]["text0"]
    )
    assert run.rerun_script().click_button("Stop").wait_until_idle().has_widget("Resume")


def test_runs_tunings_and_presets_are_each_visitors_own(classroom, connect_client, first_model):
    sl.compare(first_model, ["a"], "greedy", max_tokens=2, out=classroom.data_directory / "runs" / "teachers")
    with use_data_directory(classroom.data_directory):
        store.save_preset("the teacher's", "first", "top_k(7)")
    owner, other = connect_client(), connect_client()
    run = open_small_run_form(owner).click_button("Run").wait_until_idle()
    tuning = owner.open_tab("tune").set_value("Output length, in tokens", 8).set_value("Budget, in tokens", 2500)
    tuning.set_value("Sampler families", ["temperature"]).click_button("Tune").wait_until_idle().set_value(
        "Preset name", "tuned by me"
    ).click_button("Save")
    owner.open_tab("presets").set_value("Name", "saved by me").click_button("Save for this model")
    [directory] = [path.parent for path in classroom.data_directory.glob("visitors/*/tunings")]
    [run_name], [tuning_name] = ([path.name for path in (directory / kind).iterdir()] for kind in ("runs", "tunings"))

    for visitor, is_owner in ((owner, True), (other, False)):  # each in new tabs, as after a reload
        assert (run_name in visitor.open_tab("compare").page_source) == is_owner
        assert ("findings" in visitor.open_tab("compare", run=run_name).view.get("html", "")) == is_owner
        assert visitor.open_tab("tune", tuning=tuning_name).has_widget("Report") == is_owner
        for page in ("explore", "presets", "compare"):
            shown = visitor.open_tab(page).page_source
            assert ("saved by me" in shown, "tuned by me" in shown, "teacher" in shown) == (is_owner, is_owner, False)
    for name in (
        "teachers",
        "../../../runs/teachers",
        f"../../{directory.name}/runs/{run_name}",
        directory / "runs" / run_name,
    ):
        assert "not among yours" in other.open_tab("compare", run=name).alerts[0]
    assert [path.name for path in (classroom.data_directory / "presets").glob("*.json")][1:] == []

    reports = [
        owner.send_request("GET", url).text
        for url in (run.get_download_url("Report"), tuning.get_download_url("Report"))
    ]
    pages = [owner.open_tab(page).wait_until_idle().page_source for page in ("explore", "generate", "score", "presets")]
    files = [path.read_text() for path in directory.rglob("*.json")]
    for text in [*reports, *pages, *files, run.page_source, tuning.page_source]:
        assert "first" in text and classroom.root.name not in text


def test_only_the_models_named_at_launch_can_be_chosen(classroom, connect_client):
    visitor, third = connect_client(), str(classroom.models["third"])
    linked = visitor.open_tab("explore", model=third)
    assert "not offered here" in linked.page_source and not linked.has_widget("Load that model")
    assert (
        list(linked.get_widget("Model").options) == ["first", "second"]
        and not linked.get_widget("Model").accept_new_options
    )
    assert "first on cpu" in linked.set_value("Model", third).wait_until_idle().view["html"]
    assert "second on cpu" in linked.set_value("Model", "second").wait_until_idle().view["html"]
    boxes = [("compare", "Models", [third]), ("compare", "Judge model", third)]
    for page, label, value in [*boxes, ("tune", "Model", third), ("tune", "Judge model", "someone/model")]:
        tab = visitor.open_tab(page).set_value(label, value)
        assert "not offered on this server, which has first, second" in tab.alerts[0]
        tab.click_button("Run" if page == "compare" else "Tune")
        assert "not offered on this server" in tab.alerts[0] and tab.has_widget(label) and not tab.has_widget("Stop")
    judged = (
        open_small_run_form(visitor)
        .set_value("Models", ["second", "first"])
        .set_value("Judge model", "second")
        .click_button("Run")
        .wait_until_idle()
    )
    assert not judged.alerts and judged.has_widget("Report") and not judged.has_widget("Resume")


@pytest.mark.parametrize("field", ["models", "judge"])
def test_an_uploaded_run_cannot_resume_with_another_model(field, classroom, connect_client, first_model, tmp_path):
    third = str(classroom.models["third"])
    data = build_unfinished_archive(first_model, tmp_path, **{field: [third] if field == "models" else third})
    tab = connect_client().open_tab("compare").upload_file(ARCHIVE_LABEL, "run.zip", data).click_button("Resume")
    assert "is not offered on this server" in tab.alerts[0]


def test_an_uploaded_run_resumes_with_an_offered_model_but_fetches_none_for_mauve(
    connect_client, first_model, tmp_path
):
    prompts = [{"prompt": prompt, "reference": "some words"} for prompt in "ab"]
    tab = connect_client().open_tab("compare")
    assert "MAUVE needs openai-community/gpt2" in tab.page_source
    tab.upload_file(ARCHIVE_LABEL, "run.zip", build_unfinished_archive(first_model, tmp_path, prompts)).click_button(
        "Resume"
    ).wait_until_idle()
    assert not tab.alerts and not tab.has_widget("Resume")
    assert "MAUVE was not computed" in tab.view["html"] and "findings" in tab.view["html"]


def test_no_typed_text_is_opened_as_a_path(classroom, connect_client):
    (secret := classroom.data_directory / "secret.json").write_text(
        '{"prompt": "unseen", "top_k": 4242, "const": "unseen"}'
    )
    visitor, path = connect_client(), str(secret)
    tabs = [
        visitor.open_tab("compare").set_value("Prompts", path),
        visitor.open_tab("tune")
        .set_value("Prompts", path)
        .set_value("Current chain", path)
        .set_value("Sampler families", [path]),
        visitor.open_tab("compare").set_value("Prompts", "type them").set_value("One prompt per line", path),
        visitor.open_tab("compare").set_value("Prompts", "from a file"),
        visitor.open_tab("presets").set_value("Paste a preset", path),
        visitor.open_tab("presets").upload_file("A preset file", path, b"\xff"),
        visitor.open_tab("presets")
        .set_value("Name", "../../escaped")
        .click_button("Save for this model")
        .click_button("Model defaults"),
    ]
    tabs[3].upload_file("Prompts, chats or a benchmark's questions", path, b'["mine"]')
    chains = [f"grammar({path!r})", f"json_schema({path!r})", f"json_schema({json.dumps({'$ref': secret.as_uri()})})"]
    tabs.append(refused := visitor.open_tab("explore", chain=chains))
    assert len([alert for alert in refused.alerts if alert]) == len(chains) and "Read 1 prompt" in tabs[3].page_source
    for tab in tabs:
        assert not any(word in tab.page_source for word in ("unseen", "4242", "Something went wrong")), tab.alerts
    assert not list(classroom.root.rglob("escaped*"))


def test_a_damaged_file_is_named_without_its_path(classroom, connect_client):
    before, visitor = set(classroom.data_directory.glob("visitors/*/presets/*.json")), connect_client()
    visitor.open_tab("presets").set_value("Name", "mine").click_button("Save for this model")
    [file] = set(classroom.data_directory.glob("visitors/*/presets/*.json")) - before
    file.write_text("{")
    assert visitor.open_tab("presets").alerts[0].startswith(f"{file.name} was skipped")
