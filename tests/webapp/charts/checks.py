import json
import re

from plotly import graph_objects


def check(chart):
    """Raises on what Plotly does not know, and on a nameless legend entry. Returns what the browser gets."""
    figure = json.loads(re.sub(r'"var\(--[\w-]+\)(/[\d.]+)?"', '"red"', chart.json()))
    traces = [{key: value for key, value in trace.items() if key != "links"} for trace in figure["traces"]]
    graph_objects.Figure(traces, figure["layout"]).update_layout(figure["narrow"]).update_layout(figure["opening"])
    if figure["layout"].get("showlegend", True):
        assert all(trace.get("name") for trace in traces if trace.get("showlegend", True)), "Name it for the legend."
    return json.loads(chart.json())
