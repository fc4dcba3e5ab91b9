// What every page does: draw its charts, stay up to date, and send its buttons and forms.

import "./actions.js";
import "./zone.js";
import { drawCharts } from "./charts.js";
import { keepFresh } from "./live.js";

drawCharts();
keepFresh();
