"""The page, in a real browser."""

import pytest
from conftest import SAMPLES, capture
from construct import Launch, gpu, sized, sm120_gemm, write

import auditor
from auditor.replay.evidence import Evidence, Row
from auditor.report import page as pages
from auditor.report.blocks import Table

BEFORE, CONFIG = SAMPLES / "vllm-before.sqlite.xz", SAMPLES / "vllm.config.json"
NVJET = "nvjet_tst_256x{}_64x4_1x2_h_bz_coopA_TNT"


def opened(browse, *arguments, **options):
    result = auditor.audit(*arguments, **options)
    return result, browse(auditor.render(result, "html"))


def traces(page, chart):
    return page.eval_on_selector(f"#{chart} .js-plotly-plot", "plot => plot.data")


def subtitle(page, chart):
    return page.locator(f"#{chart} .gtitle-subtitle").text_content()


def bars_ms(page, chart):
    return sum(sum(trace["x"]) for trace in traces(page, chart) if trace["type"] == "bar")


def column(page, title, rows="tbody tr:not(.detail)"):
    index = page.locator("#shapes th").all_text_contents().index(title)
    return page.locator(f"#shapes {rows} td:nth-child({index + 1})").all_text_contents()


def test_findings_come_first_and_rows_open_to_their_costliest_shape(browse):
    result, page = opened(browse, BEFORE, model=CONFIG)
    first, second = page.locator("h2").all()[:2]
    assert first.text_content().startswith("FAIL") and second.text_content().startswith("ERROR swap-ab-only-small-m")
    assert second.bounding_box()["y"] < page.locator("figure").first.bounding_box()["y"]

    page.locator("#shapes tbody tr").first.click()
    costliest = result.groups.iloc[0]
    assert column(page, "M", "tr.detail")[0] == str(costliest["m_min"]) == "7961"
    page.get_by_role("columnheader", name="launches").click()
    counts = [int(text) for text in column(page, "launches")]
    assert counts == sorted(counts, reverse=True) and counts[0] > counts[-1]
    assert column(page, "launches", "tfoot") == ["2,125"]

    page.get_by_label("Flagged only").check()
    assert column(page, "launches", "tfoot") == ["496"]
    assert "Only flagged launches" in subtitle(page, "roofline")
    assert "Draws 2,682 ms, 93% of GEMM time" in subtitle(page, "roofline")
    assert {"1,000", "2,000"} <= set(page.locator("#against-m .xtick").all_text_contents())

    with page.expect_download() as saved:
        page.locator("#layer .modebar-btn[data-title^=Download]").click()
    assert saved.value.path().read_bytes().startswith(b"\x89PNG")


def test_a_real_engine_s_layer_steps_and_paths_are_drawn_whole(browse):
    result, page = opened(browse, capture("dense-bf16"), model=SAMPLES / "vllm/dense-bf16.config.json")
    for chart in ("layer", "against-m", "roofline", "paths", "steps"):
        assert "dense-bf16.sqlite.xz: NVIDIA H100" in subtitle(page, chart) and "of GEMM time" in subtitle(page, chart)
    assert bars_ms(page, "layer") == pytest.approx(result.coverage.gemm_ns / 1e6) == bars_ms(page, "paths")
    ticks = sorted(page.locator("#layer .ytick").all(), key=lambda tick: tick.bounding_box()["y"])
    assert [tick.text_content().strip() for tick in ticks] == [
        "attention-in",
        "attention-out",
        "mlp-in",
        "mlp-out",
        "head",
    ]
    assert sum(len(trace["y"]) for trace in traces(page, "steps") if "GEMMs" in trace["name"]) == len(result.steps)
    drawn = traces(page, "against-m")
    assert len(drawn) > 20 and all(hover.startswith(trace["name"]) for trace in drawn for hover in trace["hovertext"])

    page.select_option("[name=phase]", "decode")
    page.select_option("[name=site]", "mlp-in")
    (site,) = result.sites.query("site == 'mlp-in' and phase == 'decode'").itertuples()
    assert bars_ms(page, "paths") == pytest.approx((site.time_ns + site.helper_ns) / 1e6)
    assert float(column(page, "GB/s", "tfoot")[0].replace(",", "")) == pytest.approx(site.gb_per_s, abs=0.5)


def test_unknown_shapes_are_never_dropped_in_silence_or_given_a_size(browse, tmp_path):
    launches = [Launch(NVJET.format(128), us=900), sm120_gemm(300, 34816, 5120, swapped=False)._replace(us=100)]
    _, page = opened(browse, write(tmp_path / "t", launches, gpu("sm120")), weights=[(34816, 5120)])
    assert "Draws 100 us, 10% of GEMM time. 90% has no known M." in subtitle(page, "against-m")
    (trace,) = traces(page, "against-m")
    assert (trace["x"], trace["error_x"]["arrayminus"]) == ([384], [127]) and "M 257..384" in trace["hovertext"][0]
    assert bars_ms(page, "paths") == pytest.approx(1)
    assert "nothing to draw" in page.locator("#steps").text_content()


def test_too_many_shapes_are_pooled_and_ranks_stay_apart(browse, tmp_path, monkeypatch):
    monkeypatch.setattr("auditor.report.exploring.MAX_SHAPES", 30)
    monkeypatch.setattr("auditor.report.exploring.MAX_POOLS", 6)
    launches = [
        sized(Launch(NVJET.format(128), (132, 1, 1), us=process * m * n / 512, process=process), m, n, 512)
        for process in (1, 2)
        for n in (512, 51200)
        for m in range(101, 151)
    ]
    result, page = opened(browse, write(tmp_path / "t", launches, gpu("sm90")), [])
    assert page.evaluate("ROWS.length") <= 36
    assert bars_ms(page, "ranks") == pytest.approx(result.coverage.gemm_ns / 1e6)
    page.locator("#shapes tbody tr").last.click()  # the cheap weight still has its costliest shape
    assert column(page, "M", "tr.detail")[:3] == ["150", "149", "148"]
    assert "pool of" in page.locator("#shapes tr.detail").last.text_content()
    page.select_option("[name=rank]", index=1)
    assert bars_ms(page, "paths") == pytest.approx(result.coverage.gemm_ns / 3e6)


def test_a_trace_without_gemms_has_a_page(browse, cli, tmp_path):
    page = browse(cli(write(tmp_path / "t", [Launch("flash_fwd_kernel")], gpu("sm90")), "-f", "html").out, "h2")
    assert page.locator("h2").first.text_content() == "INCONCLUSIVE. No GEMM was found."


def test_a_total_stays_below_sorted_rows_and_details_stay_with_theirs(browse):
    rows = [["a", "1,200 ms"], ["b", "900 us"], ["c", "3 s"]]
    table = Table(["name", "time"], rows, "lr", total=["all", "0"], details=[[["a1", "7"]], [], []])
    page = browse(pages.page("title", [table]), "table")
    page.get_by_role("columnheader", name="time").click()
    assert page.locator("td:first-child:visible").all_text_contents() == ["b", "a", "c", "all"]
    page.get_by_role("cell", name="1,200 ms").click()
    assert page.locator("td:first-child:visible").all_text_contents() == ["b", "a", "a1", "c", "all"]


def test_a_replay_s_crossover_is_drawn_in_the_audit_s_page(browse):
    result = auditor.audit(SAMPLES / "constructed/gfx1250/trace.sqlite")
    times = ((3, 10, 20), (3000, 900, 300))
    rows = [
        Row(m, 64, 64, "fp8", "a", "b", "twin", a_ns=a, b_ns=b, speedup=a / b, speedup_low=0.1, speedup_high=9)
        for m, a, b in times
    ]
    result.evidence = Evidence("Some GPU", "sm90", {}, rows)
    chart = browse(auditor.render(result, "html")).locator("figure.plotted")
    assert chart.locator(".scatterlayer .point").count() == 2
    assert "Some GPU" in chart.locator(".gtitle-subtitle").text_content()
    assert "1,000" in chart.locator(".xtick").all_text_contents()
    assert chart.locator(".legendtext").all_text_contents() == ["b over a, 64 x 64 (twin)"]


def test_a_diff_s_waterfall_gives_each_cause_s_own_change_on_hover(browse):
    gap = auditor.diff(BEFORE, SAMPLES / "vllm-padded.sqlite.xz")
    page = browse(auditor.render(gap, "html"))
    page.locator(".waterfalllayer .point").nth(1).hover(force=True)
    largest_ms = min(gap.causes_ns.values()) / 1e6
    assert f"{largest_ms:,.0f} ms" in page.locator(".hovertext").text_content()
