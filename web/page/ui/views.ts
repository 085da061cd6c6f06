// The views beside the chat. A row here gives one its address, its title and its link in the sidebar.

import { Boxes, Gauge, HardDrive, type LucideIcon, ScanSearch, Sprout, SquareTerminal } from "lucide-preact";
import type { FunctionComponent } from "preact";
import { DeviceView } from "./DeviceView.tsx";
import { InspectView } from "./inspect/InspectView.tsx";
import { ModelsView } from "./ModelsView.tsx";
import { PythonView } from "./PythonView.tsx";
import { StorageView } from "./StorageView.tsx";
import { dropData, TrainBadge, TrainView } from "./train/TrainView.tsx";

interface Row {
  path: string;
  title: string;
  Icon: LucideIcon;
  View: FunctionComponent;
  /** Beside its link. */
  Badge?: FunctionComponent;
  /** For a view with a use of its own for dropped files. */
  drop?: { hint: string; receive: (files: File[]) => unknown };
}

export const VIEWS: Row[] = [
  { path: "models", title: "Models", Icon: Boxes, View: ModelsView },
  { path: "train", title: "Train", Icon: Sprout, View: TrainView, Badge: TrainBadge, drop: dropData },
  { path: "inspect", title: "Inspect", Icon: ScanSearch, View: InspectView },
  { path: "python", title: "Python", Icon: SquareTerminal, View: PythonView },
  { path: "storage", title: "Storage", Icon: HardDrive, View: StorageView },
  { path: "device", title: "Device", Icon: Gauge, View: DeviceView },
];
