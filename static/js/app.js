import "./copy.js";
import "./dialog.js";
import "./fields.js";
import "./requests.js";
import "./times.js";
