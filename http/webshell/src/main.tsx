import { render } from "preact";
import { App } from "./ui/App";
import "./styles/index.css";

render(<App />, document.body);
