// The recall rate's line. The page replaces its data every few seconds, and the canvas stays.
import { onRender } from "./render.js";
import { clock } from "./times.js";

const token = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();
const accent = () => token("--accent");
const muted = () => token("--muted");
let buckets = [];
let drawn = "";

function describe({ dataIndex }) {
  const bucket = buckets[dataIndex];
  return `${bucket.recall_rate}%: ${bucket.successful_retrievals} of ${bucket.total_retrievals} searches`;
}

Chart.defaults.font.family = token("--sans");
Chart.defaults.font.size = 11;

const chart = new Chart("recall-chart", {
  type: "line",
  data: {
    datasets: [
      {
        data: [],
        // A bucket with no attempts is null, and stays a gap. Every point is drawn, so a lone one shows.
        spanGaps: false,
        pointRadius: 3,
        pointHoverRadius: 5,
        clip: false,
        fill: true,
        cubicInterpolationMode: "monotone",
        borderWidth: 2,
        borderColor: accent,
        pointBackgroundColor: accent,
        backgroundColor: () => `${accent()}1c`,
      },
    ],
  },
  options: {
    animation: false,
    maintainAspectRatio: false,
    interaction: { mode: "index", intersect: false },
    layout: { padding: { top: 4, right: 6 } },
    plugins: {
      legend: { display: false },
      tooltip: { displayColors: false, filter: ({ raw }) => raw !== null, callbacks: { label: describe } },
    },
    scales: {
      x: { grid: { display: false }, border: { display: false }, ticks: { color: muted, maxRotation: 0, maxTicksLimit: 4 } },
      y: {
        min: 0,
        max: 100,
        grid: { color: () => token("--line"), drawTicks: false },
        border: { display: false },
        ticks: { color: muted, stepSize: 50, padding: 8, callback: (rate) => `${rate}%` },
      },
    },
  },
});

onRender(() => {
  const data = document.getElementById("recall-buckets").textContent;
  if (data === drawn) return;
  drawn = data;
  buckets = JSON.parse(data);
  chart.data.labels = buckets.map((bucket) => clock.format(new Date(bucket.timestamp)));
  chart.data.datasets[0].data = buckets.map((bucket) => bucket.recall_rate);
  chart.update();
});

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => chart.update());
