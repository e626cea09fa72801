"""Branches and loops that tensors and sizes decide, over tensors whose sizes change.

In one call every `tensor` and `real` is a vector of the same width, and a `table` has rows of that
width. A `ragged` vector has any length. An `int` is from 0 to 3, and a `total` is any int.

Floats are small multiples of a quarter, so their sums are exact in any order and no decision is
near a tie. Integer tensors may wrap around. Nothing grows by more than a few items or bits a trip,
and a loop over something that may have grown has a body that cannot make it grow.
"""

from .templates import Grammar, forms

NAMES = {
    "int": ["i", "j"],
    "total": ["total"],
    "float": ["a"],
    "flag": ["b"],
    "tensor": ["x", "y"],
    "scalar": ["c"],
    "ragged": ["z"],
    "real": ["u"],
    "table": ["table"],
    "maybe": ["m"],
    "pair": ["pair"],
    "series": ["ts", "us"],
    "numbers": ["ns"],
    "trail": ["trail"],
}

LITERALS = {
    "int": ["0", "1", "2", "3"],
    "float": ["0.5", "2.0"],
    "end": ["0", "-1"],
    "size": ["len(x)", "y.shape[0]", "table.size(0)", "len(z)"],
    "trips": ["3", "i", "c % 4", "len(table)"],
    "test": ["c > 0", "c % 2 == 0", "x.sum() > y.sum()", "x.sum() % 3 == 0", "u.sum() < 0", "b"],
    "error": ["ValueError", "Failure"],
    "handled": ["Exception", "ValueError", "(Failure, IndexError)"],
    "manager": ["torch.no_grad()", "contextlib.nullcontext()", "contextlib.suppress(Failure)"],
}

EXPRESSIONS = {
    "int": forms(
        """($int + $int) % 4; ($int - $int) % 4; $int * $int % 4; ($int if $test else $int);
        ($int or $int); ($int and $int); min($int, $int); int($flag); $total % 4; $size % 4;
        $counter % 4; $counter % 4; $scalar.item() % 4; int($scalar % 4); $pair[0]; $call; $call""",
        "look($int); $scalar.tolist() % 4; len(str($total)) % 4",
        "$int // $int; (1, 2, 0)[$int]",
    ),
    "total": forms(
        """$int; $size; $counter; ($total + $int); ($total - $size); ($total + $counter); (-$total);
        ($total * 3 + 1); ($total // 2); ($total % -5); abs($total); max($total, $int);
        ($total + $scalar.item()); ($total + $flag); ($total if $test else $total); int($float);
        ($total >> 1); ($total & 255); ns[$end]; ns[$total % len(ns)]; sum(ns[-3:]); len(trail)""",
        "look($total)",
        "($total // $int); ($total % $size)",
    ),
    "size": forms(
        """len($tensor); $ragged.shape[0]; $ragged.numel(); $table.numel(); $table.shape[-1];
        $table.size()[0]; len($series); len($numbers); ($size + $int); ($size // 2);
        max($size - $int, 0); min($size, $size); ($size * 2); $table.shape[:1].numel();
        len(range($int, $size, 2))"""
    ),
    "trips": forms(
        "$int; $scalar % 5; $scalar.item() % 5; $size % 6; $table.shape[0]; min($size, 4)"
    ),
    "float": forms(
        """min(max($float + $float, -8.0), 8.0); (-$float); $int / 2; float($int); abs($float);
        ($float + $int) % 4; ($float if $test else $float); ($total % 8 * 0.25);
        ($real.sum().clamp(-8, 8).item() + 0.0); float($scalar % 4); float($float > 1)""",
        "look($float)",
        "(0.0 / $float + 1)",
    ),
    "flag": forms("bool($test); (not $test); True; False; $int < $int; ($scalar > 0).item()"),
    "test": forms(
        """$scalar > $int; $scalar % 2 == 0; $scalar < $scalar; $scalar % 3; $tensor.sum() > $total;
        ($tensor > $tensor).any(); ($ragged != $int).all(); $real.sum() > $float; $scalar > 0;
        (not $test); ($test and $test); ($test or $test); ($test and $test or $test);
        -$int <= $scalar < $int + 2; $scalar < $scalar <= $scalar; ($test if $test else $test);
        $flag; $int < $int; $total % 2; $float > $float; $size > $int; $size == $size; $series;
        $counter % 7 == $int; $tensor is $tensor; $maybe is None; $maybe is not $tensor;
        $scalar.item() > $int; torch.equal($tensor, $tensor); $ragged.shape == $tensor.shape""",
        "look($test)",
        "$ragged; $tensor > 0",
    ),
    "scalar": forms(
        """$tensor.sum(); $ragged.sum(); $table.sum(); ($scalar + $int); ($scalar - $scalar);
        ($scalar % 5); ($scalar * $scalar % 7); ($tensor > $int).sum(); $tensor[$end];
        $tensor.max(); $tensor.argmin(); ($scalar if $test else $scalar); ($scalar or $scalar);
        ($scalar and $scalar); torch.tensor($int); ($scalar + $size); $real.sum().long();
        $tensor[$counter % len(x)]; $tensor[$scalar % len(x)]; $scalar.clone()""",
        "look($scalar); torch.randint(4, ())",
        "$ragged[$int]; $ragged.min(); ($scalar // $scalar); $tensor[$scalar]",
    ),
    "tensor": forms(
        """($tensor + $tensor); ($tensor - $int); ($tensor * $tensor % 7); (-$tensor);
        ($tensor % 5); ($tensor + $scalar); ($tensor + $total % 9); ($tensor - $counter);
        $tensor.clone(); $tensor[:]; $tensor.flip(0); $tensor.roll($int, 0); $tensor.cumsum(0);
        $tensor.contiguous(); ($tensor if $test else $tensor); ($tensor if $test else $tensor);
        $tensor.add_($int); torch.where($tensor > $scalar, $tensor, $tensor);
        torch.arange(len($tensor)); torch.full($tensor.shape, $int);
        $tensor.new_ones($table.shape[1]); $table.sum(0); $table[$end];
        $table[$counter % len(table)]; ts[$end]; ts[$scalar % len(ts)]; ts[$counter % len(ts)];
        torch.stack([*$series, $tensor]).sum(0); $pair[1]; $real.long();
        ($tensor if m is None else m); $tensor.masked_fill($tensor < 0, $int);
        torch.cat([$$tensor[i:], $$tensor[:i]]); $apply; $apply; $apply""",
        "look($tensor); torch.from_numpy($tensor.numpy()); torch.randint_like($tensor, 4)",
        "$series[$int]; $series.pop(); $table[$scalar]; ($tensor + $ragged.view(-1, 1))[0]; "
        "($maybe + 1); ($tensor // $tensor); $ragged.expand_as($tensor).clone()",
    ),
    "ragged": forms(
        """$tensor; $ragged[1:]; $ragged[:-1]; $ragged[::2]; $ragged[-3:]; $ragged[$int:$size];
        $ragged[:$total % 9 - 4]; $tensor[:$scalar % 6]; $ragged[:$scalar.item() % 6];
        $tensor[$tensor > $int]; z[z % 2 == 0]; ($ragged > 0).nonzero()[:, 0];
        torch.nonzero($tensor).flatten(); torch.where($tensor < $scalar)[0]; ($ragged % 4).unique();
        torch.cat([$ragged, $scalar[None]]); torch.cat([$ragged, $tensor[:2]]); ($ragged + $scalar);
        $ragged.cumsum(0); $ragged.flip(0); ($ragged if $test else $ragged); torch.arange($trips);
        torch.zeros($size % 7, dtype=torch.long); $table.sum(1);
        torch.tensor([k % 9 for k in ns[-4:]]).long(); $table.flatten()[:9];
        torch.cat([*$series, $tensor])[-9:]; $ragged.sort().values; ($ragged[:1] + $tensor[:1])""",
        "look($ragged)",
        "($ragged + $ragged); torch.cat($series)[:9]; $table[:, $int]; $ragged.view(2, -1)[0]",
    ),
    "real": forms(
        """($tensor % 5).float(); ($real + $real).clamp(-8, 8); ($real - $float).clamp(-8, 8);
        ($real * $float).floor().clamp(-8, 8); (weights @ $real).clamp(-8, 8); (-$real);
        ($real @ weights).clamp(-8, 8); $real.relu(); ($real if $test else $real);
        torch.full_like($real, $float); torch.where($tensor > 0, $real, $float)""",
        "look($real)",
    ),
    "table": forms(
        """($table + $tensor); ($table % 5); $table[1:]; $table[:$trips]; $table.flip(0);
        torch.stack([$tensor, $tensor]); torch.cat([$table, $tensor[None]])[-5:]; $table.clone();
        ($table if $test else $table); ($ragged[:4, None] * $tensor); table[table.sum(1) > 0];
        torch.stack([$tensor, *$series])[-4:]; $tensor.repeat($int, 1); $table.t().clone().t()""",
        "look($table)",
        "torch.stack($series)[:5]",
    ),
    "maybe": forms("None; $tensor; ($tensor if $test else None); ($maybe if $test else $maybe)"),
    "pair": forms(
        "($int, $tensor); ($int, $tensor); ($pair if $test else $pair); (trail or [$pair])[$end]"
    ),
    "numbers": forms("[$total]; [$int, $size]; $numbers[::-1]; ($numbers + [$total])", "", "[]"),
    "trail": forms("[]; [$pair]; $trail[-2:]; $trail[::-1]"),
    "series": forms(
        """[$tensor, $tensor]; [$tensor]; $series[::-1]; $series[-3:]; ($series + [$tensor]);
        list($table); list($table.unbind()); [k + 1 for k in $table]; $series.copy();
        [k for k in $table if k.sum() > 0]; ($series if $test else $series)""",
        "look($series)",
        "[]",
    ),
    "result": forms(
        """$tensor; $scalar; $ragged; $table; $real; $total; $float; $flag; $maybe; $pair; $series;
        $test; $table.shape; torch.stack([*$series, x]); ($test and $tensor); ($size or $float)"""
    ),
    "manager": forms("$$manager", "managed($int)"),
}

SIMPLE_STATEMENTS = forms(
    """@tensor = $tensor; @tensor = $tensor; @tensor = x + $tensor; @tensor = $tensor - y;
    @tensor += $scalar; @tensor, @tensor = $tensor, $tensor; @scalar = $scalar; @scalar = $scalar;
    @scalar += $int; @int = $int; @int, @int = $int, $int; @total = $total; @total += $int;
    @total += 1; @float = $float; @float += 0.25; @flag = $flag; @flag = not $$flag; @real = $real;
    @real += 0.5; @ragged = $ragged; @table = $table; @maybe = $maybe; @pair = $pair;
    @int, @tensor = $pair; @series = $series; $$series.append($tensor); $$series.append($tensor);
    @series += [$tensor]; ts[$end] = $tensor; ts[$scalar % len(ts)] = $tensor; ts[-1].add_(1);
    @tensor = us.pop() if us else $tensor; @ragged = torch.cat([z, $scalar.view(1)]);
    $$tensor.add_($int); $$tensor[$end] = $scalar; $$tensor[:$int] += 1;
    $$tensor[$counter % len(x)] = $int; $$tensor.copy_($tensor + 0); $tensor.neg_();
    $$tensor[$tensor > $int] = $int; $ragged[1:].zero_();
    $$table[$counter % len(table)] = $tensor + 0; $$table[:, :1] -= 1; assert $scalar != 77;
    $$numbers.append($total); ns[$end] = $total; @numbers = $numbers; $$trail.append($pair);
    @pair = trail.pop() if trail else $pair; @trail = $trail; log.append($total);
    log.append($tensor); $call""",
    """look(0); print($total, file=console); print($scalar.item(), file=console);
    if $test: print($counter, file=console); if $counter % 10 == 3: look(0)""",
    """assert $test; assert $test, $total; assert $scalar < 9; if $test: raise $error($total);
    if $test: raise $error; $series.pop(); $series[$int] = $tensor; del $series[$end];
    $series.clear(); @total = ns.pop(); @total = ns[$int]; $$tensor[1:] = $$tensor[:-1];
    $$table[$scalar] = $int""",
)

COMPOUND_STATEMENTS = forms(
    """
    if $test: $block

    if $test: $block
    else: $block

    if $test: $block
    else: $block

    if $test: $block
    elif $test: $block
    else: $block

    if (was# := bool($test)):
        only# = $tensor
        $block
    if was#: @tensor = only#

    if $test: both# = $tensor
    else: both# = $tensor
    both#.add_(1)
    @tensor = both#

    if m is None: @maybe = $tensor
    else: @maybe = m + $tensor

    k# = 0
    while k# < 4 and $test:
        k# += 1
        $loop

    k# = 0
    while $test and k# < 4:
        k# += 1
        $loop
    else: $block

    k# = 0
    while True:
        if (k# := k# + 1) > 5 or $test: break
        $loop

    left# = $scalar % 5
    while left# > 0:
        left# = left# - 1
        $loop

    left# = $scalar % 5
    while left#:
        left# -= 1
        $loop
    else: $block

    left# = $tensor % 4
    while (left# > 0).any():
        left# = left# - 1
        $loop

    left# = $ragged[:5]
    while len(left#):
        @scalar, left# = left#[0], left#[1:]
        $loop

    left# = $tensor % 4
    while left#.numel() > 0:
        left# = left#[left# > 0] - 1
        $loop

    grown# = $scalar.view(1) + 0
    while grown#.shape[0] < 5 and $test:
        grown# = torch.cat([grown#, $scalar[None]])
        $loop
    @ragged = grown#

    stack# = [$tensor + 0]
    for k# in range($trips):
        stack#.append($tensor)
        if $test: @tensor = stack#.pop()
        $loop
    @table = torch.stack(stack#)[-5:]

    kept# = []
    for k# in range($trips):
        $loop
        kept#.append($tensor)
    @series = kept#

    stack# = $series[-3:]
    while stack#:
        @tensor = stack#.pop()
        $loop

    for k# in range($trips): $loop

    for k# in range($trips): $loop
    else: $block

    for k# in range($trips, $int, -1): $loop

    for k# in reversed(range(1, $trips, 2)): $loop

    for k# in range($long): $loop

    for k# in range($long):
        @tensor = $tensor
        $loop

    for k# in range(len(rows# := $table)):
        @tensor = $tensor + rows#[k#]
        $loop

    for @tensor in $table: $loop

    for @scalar in $ragged[:5]: $loop
    else: $block

    for k#, @tensor in enumerate($table, $int): $loop

    for @tensor, @scalar in zip($table, $tensor): $loop

    for k#, (@tensor, @tensor) in enumerate(zip(reversed($table), $series[:4])): $loop

    for item# in $series:
        if $$test: @tensor = item# - $$tensor

    for item# in reversed($series):
        @scalar = $$scalar + item#.sum()
        if $$test: break

    for item# in $numbers:
        if $$test: @total = $$total + item#

    for item#, @tensor in $trail:
        @scalar = $$scalar + item#

    try: $risky
    except $handled: $block

    try: $block
    finally: $block

    with $manager: $block
    """,
    """
    for k# in range($trips):
        if $test: look(k#)
        $loop
    """,
    """
    if $test: only# = $tensor
    @tensor = only#

    for k# in range($trips): $loop
    @total = k#

    for k# in range($trips):
        if $test: only# = $tensor
        if $test: @tensor = only#

    for @tensor, @scalar in zip($table, $ragged, strict=True): $loop
    """,
    separator="\n\n",
)

CHANGES = forms(
    """y = x; y = x[:]; state.x = y; ts[0] = x; ts[1] = ts[0]; us = ts; us = [y]; m = x; m = -y;
    ts = [x + k for k in range(20)]; z = x; x = x.repeat(2)[::2]; c = x.sum(); c = table.sum();
    table = table.t().contiguous().t(); y = torch.cat([y, x])[len(y):]; state.c = c; i = True;
    table = torch.stack([x, y, x]); total = 2**63 - 2; total = -2**70; a = 1; b = 0; x = x.int();
    ts.append(ts[0].int()); pair = (2, x); state.ts = ts; z = z[:0];
    ns = list(range(30)); ns.append(2**64); ns.append(True); trail = [pair] * 3; c = c.view(1)[0]"""
).usual

FLOW = Grammar(NAMES, LITERALS, EXPRESSIONS, SIMPLE_STATEMENTS, COMPOUND_STATEMENTS, CHANGES)
