// Where a sequence's key lies: in a paged cache by its page table, and otherwise in its own rows, which may be a ring.

fn key_row(batch: u32, key: u32) -> u32 {
#if paged
    return cursors[batch * CURSOR_WORDS + 3u + key];
#else
    return state_slot(batch) * {{ context }}u + key{{ " %% %du" % context if ring }};
#endif
}
