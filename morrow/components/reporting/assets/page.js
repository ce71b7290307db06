const SECONDS_PER_DAY = 86400;
const CHART_HEIGHT = 240;
const TRANSLUCENT_ALPHA = "33"; // appended to a #rrggbb color
const CARD_PAGE_SIZE = 24; // equals PAGE_SIZE in forecast_cards.html
const CARDS_PER_CLICK = 4 * CARD_PAGE_SIZE;
const MAX_MATCHING_ROWS = 100;

/** Parse the JSON <script> element inside `parent`. */
function readEmbeddedJson(parent) {
  return JSON.parse(parent.querySelector("script").textContent);
}

/** Return the uPlot options of a `Series` of blocks.py. */
function buildSeriesOptions({ name, x, style, color }) {
  const defaults = { label: name, stroke: color, width: 1.4, points: { show: false } };
  const overridesByStyle = {
    dots: { paths: () => null, points: { show: true, size: x.length > 20 ? 3 : 8, fill: color } },
    bars: { paths: uPlot.paths.bars({ size: [0.7] }), fill: color },
    edge: { stroke: color + TRANSLUCENT_ALPHA },
    band: { stroke: color + TRANSLUCENT_ALPHA },
  };
  return { ...defaults, ...overridesByStyle[style] };
}

function buildAxisOptions(label) {
  return { label: label || null, labelFont: "12px system-ui", grid: { stroke: "#eef0f3" } };
}

/** Format the cursor's x value for the legend. A date is given in seconds since 1970. */
function formatCursorX(value, hasDates) {
  if (value === null) return "--";
  return hasDates ? new Date(value * 1000).toISOString().slice(0, 10) : value;
}

/** Draw a `Chart` of blocks.py into `container`, and resize it with the container. */
function drawChart(container, chart) {
  const hasDates = chart.series[0].has_dates;
  const hasBars = chart.series.some((series) => series.style === "bars");
  const xScale = hasDates ? SECONDS_PER_DAY : 1;
  const data = uPlot.join(chart.series.map(({ x, y }) => [x.map((value) => value * xScale), y]));
  const getSize = () => ({ width: container.clientWidth, height: CHART_HEIGHT });
  const xTickOptions = hasDates ? { space: 80 } : { incrs: [1, 2, 5, 10, 20, 50, 100] };
  const xSeriesOptions = {
    label: hasDates ? container.dataset.dateLabel : chart.x_label.split(",")[0],
    value: (_, value) => formatCursorX(value, hasDates),
  };
  // uPlot's series 0 is the x axis, so `index + 1` is the band and `index` is the edge that precedes it.
  const bands = chart.series.flatMap((series, index) =>
    series.style === "band" ? [{ series: [index + 1, index], fill: series.color + TRANSLUCENT_ALPHA }] : [],
  );
  const options = {
    ...getSize(),
    tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), "UTC"),
    cursor: { drag: { x: false } },
    fmtDate: (template) => uPlot.fmtDate(template.replace("{MMM}", "{YYYY}-{MM}").replace(/\n.*/, "")),
    scales: {
      x: { time: hasDates, range: (_, min, max) => (hasBars ? [min - 0.5, max + 0.5] : [min, max]) },
      y: { distr: chart.is_log_scale ? 3 : 1 },
    },
    axes: [
      { ...buildAxisOptions(chart.x_label), ...xTickOptions },
      { ...buildAxisOptions(chart.y_label), size: 60 },
    ],
    series: [xSeriesOptions, ...chart.series.map(buildSeriesOptions)],
    bands,
  };
  const plot = new uPlot(options, data, container);
  new ResizeObserver(() => plot.setSize(getSize())).observe(container);
}

/** Draw the undrawn charts of `section` if it is open. A collapsed section has no width to draw into. */
function drawSectionCharts(section) {
  if (!section.open) return;
  for (const figure of section.querySelectorAll("figure:not(:has(canvas))")) {
    drawChart(figure.querySelector(".chart"), readEmbeddedJson(figure));
  }
}

/** Ignore case, whitespace and full-width forms when searching the cards. */
function normalizeText(text) {
  return text.normalize("NFKC").toLowerCase().replace(/\s/g, "");
}

/** Connect the search box, which only a page with many symbols has, and the "Show more" button to the cards. */
function enableCardSearch() {
  const container = document.querySelector("#stocks");
  const searchInput = document.querySelector("#find");
  const moreButton = document.querySelector("#more");
  const initialCards = [...container.children];
  const allCards = [...initialCards, ...document.querySelector("#remaining-cards").content.children];
  allCards.sort((left, right) => left.classList.contains("excluded") - right.classList.contains("excluded"));

  let maxCardCount = CARD_PAGE_SIZE;
  function renderCards() {
    const query = normalizeText(searchInput?.value ?? "");
    const matches = allCards.filter((card) => normalizeText(card.querySelector("h3").textContent).includes(query));
    const isInitialView = !query && maxCardCount === CARD_PAGE_SIZE;
    container.replaceChildren(...(isInitialView ? initialCards : matches.slice(0, maxCardCount)));
    moreButton.hidden = container.children.length === matches.length;
  }
  searchInput?.addEventListener("input", () => {
    maxCardCount = CARD_PAGE_SIZE;
    renderCards();
  });
  moreButton.addEventListener("click", () => {
    maxCardCount += CARDS_PER_CLICK;
    renderCards();
  });
  moreButton.hidden = initialCards.length === allCards.length;
}

/** Show the table rows that contain the text of `searchInput`, or the initial rows while it is empty. */
function enableTableSearch(searchInput) {
  const rows = readEmbeddedJson(searchInput.parentElement);
  const tableBody = searchInput.parentElement.querySelector("tbody");
  const initialRows = [...tableBody.children];
  searchInput.addEventListener("input", () => {
    const query = searchInput.value.trim().toLowerCase();
    if (!query) {
      tableBody.replaceChildren(...initialRows);
      return;
    }
    tableBody.replaceChildren();
    const matches = rows.filter((row) => row.join(" ").toLowerCase().includes(query));
    for (const row of matches.slice(0, MAX_MATCHING_ROWS)) {
      const rowElement = tableBody.insertRow();
      for (const cell of row) rowElement.insertCell().textContent = cell;
    }
  });
}

for (const section of document.querySelectorAll("details")) {
  drawSectionCharts(section);
  section.addEventListener("toggle", () => drawSectionCharts(section));
}

const expiryWarning = document.querySelector("#old"); // only a forecast page has it
if (expiryWarning) {
  if (Date.now() > Date.parse(expiryWarning.dataset.expiresAt)) expiryWarning.hidden = false;
  enableCardSearch();
}

document.querySelectorAll(".table input").forEach(enableTableSearch);
