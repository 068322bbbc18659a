// The three charts of the Insight page.
import { PERCENT, colour, describeRate, draw, line } from "./charts.js";
import { say } from "./texts.js";
import { clock, full, locale } from "./times.js";

const DAY = 86_400_000;

const points = JSON.parse(document.getElementById("points").textContent);
const moments = points.map((point) => new Date(point.timestamp));
const axis = moments.at(-1) - moments[0] > DAY ? new Intl.DateTimeFormat(locale, { month: "short", day: "numeric" }) : clock;
const title = ([item]) => (item ? full.format(moments[item.dataIndex]) : "");

const rates = points.map((point) => point.recall_rate);
// Among hundreds of points, only one that no line reaches needs a dot.
const pointRadius = rates.map((_, at) => (points.length <= 24 ? 3 : (rates[at - 1] ?? rates[at + 1] ?? null) === null ? 2 : 0));
const bars = (label, tone, figure) => ({ label, data: points.map(figure), backgroundColor: colour(tone), categoryPercentage: 1, barPercentage: points.length > 60 ? 1.2 : 0.8 });

const charts = [
  draw("rate-chart", "line", [{ ...line("--accent"), data: rates, pointRadius }], {
    y: PERCENT,
    tooltip: { title, label: ({ dataIndex }) => describeRate(points[dataIndex]) },
  }),
  draw(
    "searches-chart",
    "bar",
    [
      bars(say("found"), "--tone-0", (point) => point.successful_retrievals),
      bars(say("missed"), "--tone-2", (point) => point.total_retrievals - point.successful_retrievals),
    ],
    { tooltip: { title } },
  ),
  draw("growth-chart", "line", [{ ...line("--tone-1"), data: points.map((point) => point.memories), pointRadius: 0 }], { tooltip: { title } }),
];

for (const chart of charts) {
  chart.data.labels = moments.map(axis.format);
  chart.update();
}
