import { render } from "preact";
import { App } from "./ui/App";
import { ignoreRepeatedPresses } from "./ui/repeats";
import "./styles/index.css";

ignoreRepeatedPresses();
render(<App />, document.body);
