"""What the page shows of sessions that it cannot stop, or has never seen."""

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from playwright.sync_api import expect

from tests.dialects import spans
from tests.support.processor import wait_until


def test_an_unsigned_runaway_appears_by_itself_and_raises_a_fleet_alert(page, processor):
    dear = spans.no_content([], None) | {"gen_ai.usage.input_tokens": 10**9}
    recorded = [*spans.run(spans.genai, spans.failing, "<i>theirs</i>"), spans.Trace().span(dear)]
    body = ExportTraceServiceRequest(resource_spans=[spans.batch(recorded)]).SerializeToString()
    headers = {"Content-Type": "application/x-protobuf"}
    processor.api.post("/v1/traces", content=body, headers=headers).raise_for_status()

    page.get_by_role("link", name="<i>theirs</i>").click()
    expect(page.locator(".notice.bad")).to_contain_text("Would have been stopped")
    expect(page.locator("summary")).to_have_count(0)

    (alert,) = wait_until(lambda: processor.incidents(rule="fleet_spend"))
    page.goto(f"{processor.http}/incidents/{alert['id']}")
    expect(page.get_by_role("heading", level=1)).to_have_text("Fleet alert")
    expect(page.locator(".figures")).to_contain_text("$150.00")


def test_older_incidents_keep_the_filter_and_lead_to_sessions_never_seen(page, processor):
    for number in range(52):
        processor.post("stop", id=f"chat-{number}", scope="elsewhere")
    page.goto(f"{processor.http}/incidents?rule=operator")
    expect(page.locator("tbody tr")).to_have_count(50)
    page.get_by_role("link", name="Older incidents").click()
    expect(page.locator("tbody .id")).to_have_text(["chat-1", "chat-0"])
    page.locator("tbody a").last.click()
    page.get_by_role("link", name="This session now").click()
    expect(page.locator("main")).to_contain_text("not live on this processor")
    expect(page.locator("summary")).to_have_text(["Resume…"])
