/* Runs a grid: one block after another, and in a block each warp up to the next barrier. */
#include "engine.h"

_Noreturn void fault(Warp *warp, enum FaultKind kind, u32 lane) {
  Launch *launch = warp->block->launch;
  launch->fault.kind = kind;
  launch->fault.instruction = warp->current - launch->code;
  launch->fault.thread = warp->first_thread + lane;
  longjmp(warp->block->on_fault, 1);
}

_Noreturn void fault_at(Warp *warp, enum FaultKind kind, u32 lane, enum Space space, u64 address) {
  warp->block->launch->fault.space = space;
  warp->block->launch->fault.address = address;
  fault(warp, kind, lane);
}

HANDLER(nothing) {}
HANDLER(trap) { fault(warp, TRAP, __builtin_ctz(lanes)); }

static void add_path(Warp *warp, u32 position, Lanes lanes, bool stalled) {
  if (!lanes) return;
  for (Path *path = warp->paths; path < warp->paths + warp->path_count; path++)
    if (path->position == position) {
      *path = (Path){position, path->lanes | lanes, false};
      return;
    }
  warp->paths[warp->path_count++] = (Path){position, lanes, stalled};
}

/* The earliest path goes first, which lets it catch up with the others. */
static Path take_path(Warp *warp) {
  Path *earliest = NULL;
  for (Path *path = warp->paths; path < warp->paths + warp->path_count; path++)
    if (!path->stalled && (!earliest || path->position < earliest->position)) earliest = path;
  if (!earliest) {
    warp->current = warp->block->launch->code + warp->paths[0].position;
    fault(warp, warp->current->flow == BARRIER ? DIVERGENT_BARRIER : DIVERGENT_COLLECTIVE,
          __builtin_ctz(warp->paths[0].lanes));
  }
  Path taken = *earliest;
  *earliest = warp->paths[--warp->path_count];
  return taken;
}

static bool all_members_arrived(Warp *warp, const Instruction *instruction, Lanes lanes) {
  const Lanes *members = (const Lanes *)(warp->registers + instruction->members);
  if (lanes == ALL_LANES && members[0] == ALL_LANES) return true;
  Lanes awaited = 0;
  EACH_OF(lanes) {
    if (!(members[lane] >> lane & 1)) fault(warp, DIVERGENT_COLLECTIVE, lane);
    awaited |= members[lane];
  }
  return !(awaited & warp->running & ~lanes);
}

/* Runs a path to the end of its basic block. Returns whether the warp reached a barrier. */
static bool run_path(Warp *warp, Path path) {
  Launch *launch = warp->block->launch;
  char *registers = warp->registers;
  for (u32 position = path.position;; position++) {
    const Instruction *instruction = warp->current = launch->code + position;
    Lanes lanes = path.lanes;
    if (instruction->guard_kind != UNGUARDED) {
      Lanes holds = true_lanes((const pred *)(registers + instruction->guard));
      lanes &= instruction->guard_kind == IF_TRUE ? holds : ~holds;
    }
    enum Flow flow = instruction->flow;
    if (flow == STEP || (flow == COLLECTIVE && all_members_arrived(warp, instruction, lanes))) {
      if (lanes) instruction->handler(registers, instruction, lanes, warp);
      continue;
    }
    if (flow == BARRIER && !lanes) continue;
    launch->counters.instructions += position - path.position + 1;
    if (flow == BRANCH) {
      add_path(warp, instruction->modes[0], lanes, false);
      add_path(warp, instruction->modes[1], path.lanes & ~lanes, false);
    } else if (flow == EXIT) {
      warp->running &= ~lanes;
      for (u32 index = 0; index < warp->path_count; index++) warp->paths[index].stalled = false;
    } else if (flow == BARRIER && lanes == warp->present) {
      add_path(warp, position + 1, lanes, false);
      return true;
    } else {
      add_path(warp, position, path.lanes, true);
    }
    return false;
  }
}

/* Returns the barrier at which the warp waits, or NULL when it has ended. */
static const Instruction *run_warp(Warp *warp) {
  while (warp->path_count) {
    if (run_path(warp, take_path(warp))) return warp->current;
    if (warp->block->launch->counters.instructions > warp->block->instruction_deadline)
      fault(warp, ENDLESS, 0);
  }
  finish_copies(warp, ALL_LANES, -1);
  return NULL;
}

static u32 *special(Warp *warp, enum Special index) {
  return (u32 *)warp->registers + WARP * index;
}

static void start_block(Block *block, const u64 index[3]) {
  Launch *launch = block->launch;
  memset(block->shared, POISON, launch->shared_bytes);
  block->started_at = block->barrier_at = ++block->now;
  block->instruction_deadline = launch->counters.instructions + launch->instruction_limit;
  for (Warp *warp = block->warps; warp < block->warps + block->warp_count; warp++) {
    for (int axis = 0; axis < 3; axis++) {
      u32 *slot = special(warp, CTAID + axis), value = index[axis];
      EACH_LANE slot[lane] = value;
    }
    warp->running = warp->present;
    add_path(warp, 0, warp->present, false);
  }
}

static void run_block(Block *block) {
  for (;;) {
    const Instruction *barrier = run_warp(block->warps);
    for (Warp *warp = block->warps + 1; warp < block->warps + block->warp_count; warp++)
      if (run_warp(warp) != barrier) fault(barrier ? block->warps : warp, DIVERGENT_BARRIER, 0);
    if (!barrier) return;
    block->barrier_at = ++block->now;
    block->launch->counters.barriers++;
  }
}

static void *allocate(Block *block, u64 size) {
  void *memory = aligned_alloc(128, (size / 128 + 1) * 128);
  if (memory) return memset(memory, 0, size);
  block->launch->fault.kind = NO_HOST_MEMORY;
  longjmp(block->on_fault, 1);
}

static void create_warp(Block *block, u32 index, u32 threads) {
  const Launch *launch = block->launch;
  Warp *warp = block->warps + index;
  warp->block = block;
  warp->first_thread = index * WARP;
  warp->present = low_bits(threads - warp->first_thread);
  warp->registers = allocate(block, launch->register_bytes);
  warp->local = allocate(block, WARP * launch->local_bytes);
  memcpy(warp->registers, launch->first_registers, launch->register_bytes);
  EACH_LANE {
    memcpy(warp->local + lane * launch->local_bytes, launch->first_local, launch->local_bytes);
    u32 rest = warp->first_thread + lane;
    for (int axis = 0; axis < 3; rest /= launch->block[axis++]) {
      special(warp, TID + axis)[lane] = rest % launch->block[axis];
      special(warp, NTID + axis)[lane] = launch->block[axis];
      special(warp, NCTAID + axis)[lane] = launch->grid[axis];
    }
    special(warp, LANEID)[lane] = lane;
    special(warp, WARPID)[lane] = index;
    special(warp, LANEMASK_EQ)[lane] = 1u << lane;
    special(warp, LANEMASK_LT)[lane] = low_bits(lane);
    special(warp, LANEMASK_LE)[lane] = low_bits(lane + 1);
    special(warp, LANEMASK_GT)[lane] = ~low_bits(lane + 1);
    special(warp, LANEMASK_GE)[lane] = ~low_bits(lane);
  }
}

__attribute__((noinline)) static void run_grid(Block *block) {
  if (setjmp(block->on_fault)) return;
  Launch *launch = block->launch;
  u32 threads = launch->block[0] * launch->block[1] * launch->block[2];
  u32 warp_count = (threads + WARP - 1) / WARP;
  block->shared = allocate(block, launch->shared_bytes);
  block->shadows = allocate(block, (launch->shared_bytes >> launch->granule_bits) * sizeof(Shadow));
  block->warps = allocate(block, warp_count * sizeof(Warp));
  while (block->warp_count < warp_count) create_warp(block, block->warp_count++, threads);
  mark_shared_bounds(block);
  u64 *index = launch->fault.block;
  for (index[2] = 0; index[2] < launch->grid[2]; index[2]++)
    for (index[1] = 0; index[1] < launch->grid[1]; index[1]++)
      for (index[0] = 0; index[0] < launch->grid[0]; index[0]++) {
        start_block(block, index);
        run_block(block);
      }
}

/* Fills in the launch's counters, and its fault if there is one. */
__attribute__((visibility("default"))) void run_launch(Launch *launch) {
  Block block = {.launch = launch};
  run_grid(&block);
  for (u32 index = 0; index < block.warp_count; index++) {
    free(block.warps[index].registers);
    free(block.warps[index].local);
    free(block.warps[index].copies);
  }
  free(block.warps);
  free(block.shadows);
  free(block.shared);
}
