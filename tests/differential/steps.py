"""Random steps over every primitive, mostly in an order and at places where they are legal."""

import contextlib

from differential.instructions import INSTRUCTIONS

from opsched import ScheduleError, dsl
from opsched.dsl.expr import Apply, Load

FACTORS = (1, 2, 2, 3, 3, 4, 4, 4, 5, 7, 8, 8, 16)
MOST_UNROLLED = 48


class Scheduler:
    def __init__(self, rng, s, target):
        self.rng, self.s, self.virtual = rng, s, target.unconstrained
        self.unrolled = 1

    def chance(self, probability):
        return self.rng.random() < probability

    def run(self):
        rng, s = self.rng, self.s
        if self.chance(0.08):
            return
        if self.chance(0.07):
            s.auto()
        else:
            for _ in range(rng.choice((0, 0, 1, 1, 2, 3))):
                self.attempt(rng.choice(self.additions), rng.choice(s.stages))
            for stage in reversed(s.stages):
                self.attempt(self.place, stage)
                if not self.record(stage).inlined:
                    self.loops(stage)
        while self.chance(0.15):
            moves = (*self.additions, *self.reshapes, self.mark, self.place, self.root)
            self.attempt(rng.choice(moves), rng.choice(s.stages))
        if self.virtual and self.chance(0.25):
            self.attempt(self.distribute, rng.choice(s.stages))
        if self.chance(0.4):
            self.attempt(self.during, rng.choice(s.stages))

    @property
    def additions(self):
        caches = (self.cache_read, self.cache_write, self.cache_expression)
        return (
            *caches,
            self.cache_read,
            self.specialize,
            *(self.rfactor, self.transform_layout) * 2,
        )

    @property
    def reshapes(self):
        return (self.split, self.split, self.split, self.fuse, self.tile, self.reorder)

    def attempt(self, move, stage):
        with contextlib.suppress(ScheduleError):
            move(stage)

    def call(self, primitive, *arguments, **keywords):
        state, script = self.s.state, self.s.script()
        try:
            return primitive(*arguments, **keywords)
        except ScheduleError:
            assert (self.s.state, self.s.script()) == (state, script), "a refusal changed something"
            raise

    def record(self, stage):
        return self.s.state.by_id[stage.symid]

    def pick(self, options):
        if not options:
            raise ScheduleError("there is nothing to choose from")
        return self.rng.choice(options)

    def factor(self):
        sizes = list(self.s.sizes.values())
        if sizes and self.chance(0.1):
            size = self.rng.choice(sizes)
            return self.rng.choice((dsl.max(size, 1), size // 2 + 1, dsl.min(size + 1, 4)))
        return self.rng.choice(FACTORS)

    def scope(self):
        return self.rng.choice(("local", "global", *["buffer"] * self.virtual))

    def loops(self, stage):
        rng = self.rng
        for _ in range(rng.choice((0, 1, 1, 2, 2, 3, 4))):
            self.attempt(rng.choice(self.reshapes), stage)
        if self.chance(0.5):
            self.attempt(self.request, stage)
        if not self.record(stage).requests or self.chance(0.2):
            for _ in range(rng.choice((0, 1, 1, 2, 3))):
                self.attempt(self.mark, stage)
        if self.chance(0.1):
            self.attempt(rng.choice((self.prefetch, self.prefetch, self.note)), stage)

    def split(self, stage):
        how = "factor" if self.chance(0.75) else "nparts"
        self.call(stage.split, self.pick(stage.leaf_iter_vars), **{how: self.factor()})

    def fuse(self, stage):
        leaves = stage.leaf_iter_vars
        at = self.pick(range(len(leaves) - 1))
        self.call(stage.fuse, *leaves[at : at + self.rng.choice((2, 2, 3))])

    def tile(self, stage):
        x, y = (self.pick(stage.leaf_iter_vars) for _ in range(2))
        self.call(stage.tile, x, y, self.factor(), self.factor())

    def reorder(self, stage):
        leaves = stage.leaf_iter_vars
        self.call(stage.reorder, *self.rng.sample(leaves, len(leaves)))

    def mark(self, stage):
        leaves, kind = stage.leaf_iter_vars, self.pick(("vectorize",) * 2 + ("unroll", "parallel"))
        usual = leaves[:1] if kind == "parallel" else leaves[-1:]
        axis = self.pick(usual if kind != "unroll" and self.chance(0.7) else leaves)
        if kind == "parallel" and self.virtual and self.chance(0.8):
            return
        if kind != "parallel":
            if axis.extent.high > 33:
                axis = self.call(stage.split, axis, self.rng.choice(FACTORS))[1]
            copies = max(axis.extent.high, 1)
            if kind == "vectorize" and axis is stage.leaf_iter_vars[-1]:
                copies = 1
            if self.unrolled * copies > MOST_UNROLLED:
                return
            self.unrolled *= copies
        self.call(getattr(stage, kind), axis)

    def request(self, stage):
        axis = self.pick(stage.leaf_iter_vars)
        if self.virtual:
            self.call(self.pick((stage.pragma, stage.tensorize)), axis, "anything")
            return
        value, reduces = self.pick(stage.op.body), bool(stage.op.reduce_axis)
        if isinstance(value, Load) and not reduces:
            kind = "copy"
        elif isinstance(value, Apply) and all(isinstance(arg, Load) for arg in value.args):
            kinds = {("add", False): ["add"], ("mul", True): ["dot", "gemm"]}
            kind = self.pick(kinds.get((value.op, reduces)))
        else:
            return
        whole = len(stage.leaf_iter_vars) == len(stage.op.axis + stage.op.reduce_axis)
        long = all(leaf.extent.high >= 4 for leaf in stage.leaf_iter_vars[-2:])
        extent = self.pick(("short", "any", *["four"] * (3 * long * (whole or self.chance(0.3)))))
        if instruction := INSTRUCTIONS.get(f"{kind}_{extent}_{value.dtype}"):
            axis = self.pick((axis, stage.leaf_iter_vars[0]))
            self.call(stage.tensorize, axis, instruction)

    def prefetch(self, stage):
        tensor = self.pick([t for t in stage.op.input_tensors if t in self.s.state.inputs])
        self.call(stage.prefetch, tensor, self.pick(stage.leaf_iter_vars), self.pick((0, 1, 3)))

    def around(self, record):
        """The (stage, loop) pairs around the reads that a stage makes, outermost first."""
        state = self.s.state
        if record.inlined:
            return self.sites(record)
        own = [(record.id, leaf) for leaf in record.leaves]
        if site := record.compute_site:
            outer = self.around(state.by_id[site.stage])
            loops = set(state.by_id[site.stage].loops_of(site.axis))
            depth = max((n + 1 for n, (_, leaf) in enumerate(outer) if leaf in loops), default=0)
            return outer[:depth] + own
        scan = state.scans.get(record.id)
        return (self.around(scan) if scan else []) + own

    def sites(self, record):
        state = self.s.state
        order = list(state.by_id)
        later = [r for r in state.readers[record.id] if order.index(r.id) > order.index(record.id)]
        common = []
        for loops in zip(*map(self.around, later), strict=False):
            if len(set(loops)) > 1:
                break
            common.append(loops[0])
        return common

    def place(self, stage):
        rng, s = self.rng, self.s
        if self.chance(0.2):
            self.call(stage.compute_inline)
        elif self.chance(0.85):
            sites = self.sites(self.record(stage))
            scan = s.state.scans.get(stage.symid)
            first = len(scan.leaves) - 1 if scan else 0
            at = self.pick(range(first, len(sites)))
            self.call(stage.compute_at, s[sites[at][0]], sites[at][1])
            notes = [s.state.by_id[host].annotations.get(loop) for host, loop in sites[: at + 1]]
            ordered = [note is None or note.kind == "unroll" or self.chance(0.05) for note in notes]
            home = rng.randint(0, at)
            if self.chance(0.3) and not scan and all(ordered[home + 1 :]):
                self.call(stage.store_at, s[sites[home][0]], sites[home][1])
            elif self.chance(0.25) and ordered[at]:
                self.call(stage.double_buffer)
        if self.chance(0.15):
            self.call(stage.set_scope, self.scope())

    def root(self, stage):
        self.call(stage.compute_root)

    def distribute(self, stage):
        self.call(stage.distribute, self.pick(stage.leaf_iter_vars))

    def during(self, host):
        """A copy of an input that a later stage reads is made in the host's first loop."""
        state = self.s.state
        later = state.stages[list(state.by_id).index(host.symid) + 1 :]
        reads = [(t, own.id) for own in later for t in own.reads if t not in state.producers]
        tensor, reader = self.pick(reads)
        try:
            self.root(host)
            stage = self.s[self.call(self.s.cache_read, tensor, "global", [reader])]
            self.call(stage.compute_during, host, self.pick(host.leaf_iter_vars[:1]))
            self.s.lower()
        except ScheduleError:  # most loops cannot take it, and the other steps should still run
            self.s.state = state

    def note(self, stage):
        self.call(stage.annotate, "note", self.pick((1, 0.5, "text")))

    def cache_read(self, stage):
        tensor = self.pick(stage.op.input_tensors)
        others = [other for other in self.s.stages if tensor in other.op.input_tensors]
        self.call(self.s.cache_read, tensor, self.scope(), self.pick(([stage], others)))

    def cache_write(self, stage):
        self.call(self.s.cache_write, stage, self.scope())

    def cache_expression(self, stage):
        self.call(self.s.cache_expression, stage, self.pick(stage.op.subexpressions), self.scope())

    def specialize(self, stage):
        self.call(self.s.specialize, stage, self.pick(stage.op.axis), self.rng.choice((1, 2, 5)))

    def rfactor(self, _):
        stage = self.pick([stage for stage in self.s.stages if stage.op.reduce_axis])
        for _ in range(self.rng.choice((0, 1, 1, 2))):
            self.attempt(self.pick((self.split, self.split, self.fuse)), stage)
        axis = self.pick([axis for axis in stage.leaf_iter_vars if axis.reduces])
        self.call(self.s.rfactor, stage, axis, self.rng.randint(0, len(stage.op.axis)))

    def transform_layout(self, stage):
        rng, dims = self.rng, [axis.extent for axis in stage.op.axis]
        at, c = self.pick(range(len(dims))), rng.choice((2, 3, 4, 8))
        piece = rng.choice(
            [lambda i: [i // c, i % c]] * 4
            + [lambda i: [i], lambda i: [i + c], lambda i: [dims[at] - 1 - i], lambda i: [i * 2]]
            + [lambda i: [(i + 1) // c, (i + 1) % c]]
        )
        order, merge = [rng.random() for _ in range(len(dims) + 1)], self.chance(0.15)

        def index_map(*i):
            if merge and len(i) > 1:
                return [*piece(i[0] * dims[1] + i[1]), *i[2:]]
            places = [*i[:at], *piece(i[at]), *i[at + 1 :]]
            return [places[n] for n in sorted(range(len(places)), key=order.__getitem__)]

        self.call(stage.transform_layout, index_map, rng.choice((None, 0, 0, 1)))
