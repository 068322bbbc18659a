import "./copy.js";
import "./dialog.js";
import "./fields.js";
import "./files.js";
import "./requests.js";
import "./sealed.js";
import "./selection.js";
import "./times.js";
