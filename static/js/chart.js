// The last hour's recall rate. The page replaces its data every few seconds, and the canvas stays.
import { PERCENT, describeRate, draw, line } from "./charts.js";
import { onRender } from "./render.js";
import { clock } from "./times.js";

let buckets = [];
let drawn = "";

const tooltip = { label: ({ dataIndex }) => describeRate(buckets[dataIndex]) };
const chart = draw("recall-chart", "line", [line("--accent")], { y: PERCENT, tooltip });

onRender(() => {
  const data = document.getElementById("recall-buckets").textContent;
  if (data === drawn) return;
  drawn = data;
  buckets = JSON.parse(data);
  chart.data.labels = buckets.map((bucket) => clock.format(new Date(bucket.timestamp)));
  chart.data.datasets[0].data = buckets.map((bucket) => bucket.recall_rate);
  chart.update();
});
