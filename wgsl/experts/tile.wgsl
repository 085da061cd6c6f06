// Some slots that chose the same expert.

const TILE_SLOTS = 32u;

struct Tile { expert: u32, count: u32, slots: array<u32, TILE_SLOTS> }

{{ bind.tiles }} tiles: array<Tile>;
