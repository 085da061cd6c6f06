// The views beside the chat. A row here gives one its address, its title and its link in the sidebar.

import { Boxes, Gauge, HardDrive } from "lucide-preact";
import { DeviceView } from "./DeviceView.tsx";
import { ModelsView } from "./ModelsView.tsx";
import { StorageView } from "./StorageView.tsx";

export const VIEWS = [
  { path: "models", title: "Models", Icon: Boxes, View: ModelsView },
  { path: "storage", title: "Storage", Icon: HardDrive, View: StorageView },
  { path: "device", title: "Device", Icon: Gauge, View: DeviceView },
];
