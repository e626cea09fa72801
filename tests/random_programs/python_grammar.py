"""Python's language and object model, with a little tensor work.

Python's numbers stay small and tensors hold four int64 values, so all arithmetic is exact.
`$ints` is always short, and nothing else is iterated over to its end.
"""

from .templates import Grammar, forms

NAMES = {
    "int": ["i", "j"],
    "tensor": ["x", "y"],
    "list": ["xs", "ys"],
    "dict": ["d", "e"],
    "set": ["s", "r"],
    "object": ["o", "p"],
    "function": ["f", "g"],
    "iterator": ["it"],
    "any": ["v", "w"],
}

LITERALS = {
    "int": ["0", "1", "2", "3"],
    "key": ["0", "1", "2", "3", "i", "j"],
    "member": ["0", "1", "8", "9", "16", "True", "i", "j"],
    "index": ["0", "1", "-1"],
    "ints": ["range(2)", "(1, 2)", "xs[:3]", "ys[:2]", "d", "s"],
    "test": ["i", "j", "i < j", "xs", "v is None", "True"],
    "text": ["'a'", "'b'", "''"],
    "class": ["A", "B", "C", "D"],
    "error": ["ValueError", "Failure", "KeyError", "IndexError", "StopIteration"],
    "handled": ["Exception", "Exception", "ValueError", "LookupError", "(Failure, TypeError)"],
    "manager": ["torch.no_grad()", "managed(i)", "contextlib.suppress(ValueError, LookupError)"],
}

EXPRESSIONS = {
    "int": forms(
        """($int + $int) % 4; ($int - $int) % 4; $int * $int % 4; ($int ^ $int) & 3; abs(-$int);
        ($int if $test else $int); ($int or $int); ($int and $int); int(bool($test));
        len($list) % 4; len($dict); len($set) % 4; len($text) % 4; $list[$index]; $dict[$key];
        $dict.get($key, $int); $dict.setdefault($key, $int); $dict.pop($key, $int);
        $list.count($int) % 4; sum($ints) % 4; max($ints, default=0) % 4; min($int, $int);
        min($ints, key=$function, default=1) % 4; Pair($int, right=$int).left; $tensor.dim();
        $tensor.shape[0] % 3; $object.n; $object.value; $object.scale; $object.method($int);
        $object.scaled($int); $class.scaled($int); $object[$int]; ($object + $int);
        ($int + $object); getattr($object, 'extra', $int); $function($int); $function(*[$int]);
        next($iterator, 0) % 4; (lambda i, j=$int: $int)($int); $call; $call; $call; $call;
        functools.reduce(lambda i, j: $int, $ints, 0) % 4; (log.append($int) or $int);
        SETTING.get(); Record($int).n; Record(xs=$list).xs[$index]; Level($int % 2).value;
        remembered($int); count_down($int, $function); vars(state)['i']; $dict.get($object, 1)""",
        """look($int); through_c($function, $int); int($tensor.sum()) % 4;
        $tensor[$index].item() % 4; $tensor.tolist()[0] % 4; len(locals()) % 4""",
        """$int // $int; $list[$int]; $list.pop(); $list.index($int) % 4; next($iterator) % 4;
        $object.extra; $iterator.send($int) % 4; $iterator.throw($error) % 4; $function();
        max($ints) % 4; int($text); $dict.popitem()[1]""",
    ),
    "key": forms("$int"),
    "member": forms("$int; $int + 8"),
    "index": forms("$int % 2"),
    "test": forms(
        """$int < $int; $int == $int; $int <= $int < $int; (not $test); ($test and $test);
        ($test or $test); $int in $list; $key in $dict; $member not in $set; $int in $ints;
        $list; $dict; $set; $object; $list is $list; $dict is not $dict; $object is $object;
        $tensor is $tensor; $any is None; $list == $list; $list < $list; $dict == $dict;
        $set <= $set; $object == $object; $object < $object; $object > $object; $text == $text;
        isinstance($any, (int, list)); isinstance($object, $class); hasattr($object, 'extra');
        type($any) is type($any); any($test for i in $ints); all($ints); callable($any);
        $object in [$object, $object]; ($int, $list) != ($int, $list); $int in $object;
        Record($int, $list) == Record($int, $list); $key in $dict.keys(); $int in $dict.values();
        $tensor.is_contiguous(); torch.is_grad_enabled(); $set.isdisjoint($ints)""",
        "$tensor.sum() > $int; ($tensor > $tensor).any(); $tensor[$index]; look($test)",
        "$tensor; $list < $int",
    ),
    "tensor": forms(
        """($tensor + $tensor); ($tensor - $int); ($tensor * $tensor); ($int * $tensor);
        (-$tensor); $tensor.abs(); ($tensor % 5); $tensor.clone(); $tensor.contiguous();
        $tensor[:]; $tensor[...]; $tensor[None][0]; $tensor.flip(0); $tensor.detach();
        $tensor.reshape(2, 2).t().flatten(); grid[$int]; grid[:, $int]; $tensor.long();
        torch.where($tensor > $int, $tensor, $tensor); torch.maximum($tensor, $tensor);
        ($tensor + $tensor.sum()); torch.cat([$tensor[2:], $tensor[:2]]); $tensor[$tensor % 4];
        torch.full((4,), $int); $tensor.add_($int); $tensor.mul_($tensor); $object.t; ts[$index];
        sum([$tensor for i in $ints], $tensor); ($tensor if $test else $tensor);
        grid.t()[$int]; grid.sum($index); grid.view(-1)[$int:][:4]; torch.stack(ts[:2])[$index];
        ($tensor % 4).float().long(); ($tensor < $tensor).long(); torch.tensor([$int, 1, $int, 2]);
        $tensor.data; $tensor.masked_fill_($tensor > $int, $int); torch.zeros_like($tensor)""",
        "look($tensor); torch.from_numpy($tensor.numpy()); $tensor.sort().values; "
        "$tensor.unsqueeze_(0).squeeze_(0)",
        "$tensor[$tensor]; ($tensor // $tensor); ($tensor + $tensor[1:]); $tensor[:1].expand(4)",
    ),
    "list": forms(
        """[$int, $int, $int]; [$int, *$ints, $int]; $list[::-1]; $list.copy(); $object.xs;
        ($list + $list)[:4]; ($list * 2)[1:5]; sorted($list); ($list or [0, 1]);
        sorted($list, key=$function, reverse=bool($test)); ($list if $test else $list)""",
        "look($list); ($tensor % 4).tolist()",
        "[]; list($ints); [$int for i in $ints if $test]; [$int for i in $ints for j in $ints]",
    ),
    "dict": forms(
        """{0: $int, 1: $int, 3: $int, 2: $int}; {**$dict, $key: $int}; ($dict | $dict);
        dict($dict); $dict.copy(); {i: $int for i in range(4)}; dict.fromkeys(range(4), $int);
        collections.OrderedDict($dict); collections.defaultdict(int, $dict)""",
        "look($dict)",
        "{}; dict(zip(range(4), $list))",
    ),
    "set": forms(
        """{$member, $member}; {1, 2, 9}; set($ints); {$member for i in $ints}; ($set | $set);
        ($set & $set); ($set - $set); ($set ^ $set); $set.copy(); {*$ints, $member}""",
        "look($set)",
    ),
    "object": forms(
        "$class($int, $tensor, $list); type($object)($int, xs=$list, t=$tensor); "
        "($object if $test else $object); max($object, $object)",
        "look($object)",
        "$class()",
    ),
    "function": forms(
        """(lambda i: $int); (lambda j, i=$int: $int); $object.method; $object; successor;
        functools.partial(lambda i, j: $int, $int); $class.scaled; $dict.__getitem__"""
    ),
    "ints": forms(
        """range($int); ($int, $int); $list[:3]; itertools.islice($list, 3); $set; $dict;
        $dict.values(); $dict.keys(); reversed($list[:3]); ($int for i in $ints); $object;
        (i for i in $ints if $test); map($function, $ints); filter($function, $ints);
        itertools.islice($iterator, 2); itertools.chain($ints, [$int]); sorted($ints);
        (j for i, j in $dict.items()); Pair($int, $int); $generator; $generator; $generator""",
        "look($ints); collections.deque($ints)",
    ),
    "iterator": forms("iter($ints); iter($list); reversed($list); iter($generator)"),
    "text": forms(
        """f"{$$int}:{$$list!r}"; f"{$$int:>{$$int}}"; f"{$$dict}"; str($int); repr($set);
        ('%s-%r' % ($int, $list)); '{}'.format($list); ','.join(map(str, $ints));
        ($text + $text)[:5]; $text.upper(); type($any).__name__""",
        'f"{$$tensor}"',
    ),
    "any": forms(
        """$int; $tensor; $list; $dict; $set; $object; $function; $text; None; bool($test);
        $int / 2; ($int, $tensor); [$list, $list]; {'a': $tensor, 'b': $object}; Pair($int, $list);
        frozenset($ints); list(zip($ints, $ints)); list(enumerate($ints, $int)); $dict.items();
        {$object: $int, $object: $int}; $error($int); $tensor.chunk(2); slice($int, None);
        Record($int); Level.HIGH; $tensor.sum(); $tensor.view(2, 2); $tensor.max(0)[1]"""
    ),
    "manager": forms("$object; $object; managed($int)", "look($manager)"),
}

SIMPLE_STATEMENTS = forms(
    """@int = $int; @int = @int = $int; @int ^= $int; @int, @int = $int, $int; @any = $any;
    @tensor = $tensor; @tensor = $tensor; @tensor += $tensor; @tensor *= $int; @list = $list;
    @dict = $dict; @set = $set; @object = $object; @function = $function; @iterator = $iterator;
    @tensor, @tensor = $tensor, $tensor; @int, *@list = $int, *$list;
    *@any, (@int, @any) = [$any, Pair($int, $tensor)]; log.append($any); log.append($int);
    log.append((k := $int) + k); $list.append($int); $list[$index] = $int; $list[$index] ^= $int;
    $list[1:2] = $int, $int; $list.insert($int, $int); $list.extend($ints); @list += $list[:2];
    $list.reverse(); $list.sort(key=$function); $dict[$key] = $int; $dict.update($dict);
    @dict |= {$key: $int}; $set.add($member); $set.discard($member); @set |= $set; @set -= $set;
    $object.n = $int; $object.value ^= $int; $object.t = $tensor; $object.t += $int;
    $object.xs = $list; $object[$int] = $int; setattr($object, 'n', $int); $call;
    $tensor[$index] = $int; $tensor[:2] += $int; $tensor.copy_($tensor); $tensor[2:].zero_();
    torch.add($tensor, $tensor, out=$tensor); ts[$index] = $tensor; ts.append($tensor);
    grid[$int, $int] = $int; grid[$int] = $tensor; $tensor[$tensor > $int] = $int;
    $tensor.view(2, 2).t()[$index].neg_(); SETTING.set($int); vars(state)['i'] = $int;
    $dict[$key] = $dict.pop($key, $int); $dict.update(($int, i) for i in $ints); $set.update($ints);
    @object += $int; from math import gcd""",
    "look(0); print(end=''); $class.scale = $int",
    """raise $error; raise $error($int); raise Failure($text) from $error($int); raise;
    assert $test; assert $test, $text; del $list[$index]; del $dict[$key]; del @any;
    del $object.extra; $object.extra = $int; $list.remove($int); $set.remove($member);
    @int, @int = $list; $list.clear(); $dict.clear(); $tensor[1:] = $tensor[:-1];
    $iterator.close()""",
)

COMPOUND_STATEMENTS = forms(
    """
    if $test: $block

    if $test: $block
    elif $test: $block
    else: $block

    for k in $ints:
        @int = k % 4
        $loop

    for k, @int in zip(range(3), $list): $loop
    else: $block

    for @tensor in ts[:2]: $loop

    n# = 0
    for @int in $list:
        if (n# := n# + 1) > 3: break
        $loop

    n# = 0
    while n# < 2 and $test:
        n# += 1
        $loop
    else: $block

    try: $risky
    except $handled: $block

    try: $risky
    except $handled as error#:
        log.append(type(error#))
        $block
    except Exception as error#: @any = error#
    else: $block

    try: $risky
    except $handled as error#: log.append((error#.args, str(error#)))
    finally: $block

    try: $risky
    finally: $block

    with $manager: $risky

    with $manager as @any, $manager: $block

    match $any:
        case 0 | None: $block
        case [k, *rest] if $test: log.append((k, rest))
        case {0: k, **rest}: log.append((k, rest))
        case Root(n=k) | int(k): log.append(k)
        case _: $block

    if len(k := $list) < 5: k.extend(k)

    token# = SETTING.set($int)
    try: $block
    finally: SETTING.reset(token#)
    """,
    """
    n# = 0
    while n# < 3 and $tensor.sum() > $int:
        n# += 1
        $loop

    try: $risky
    except Exception: log.append(sys.exc_info()[1])
    """,
    separator="\n\n",
)

# The parameters and results of the methods that a class may override.
METHODS = {
    "method": ("self, i", ["$int", "super().method($int)"]),
    "__call__": ("self, i", ["$int"]),
    "__getitem__": ("self, j", ["$int"]),
    "__setitem__": ("self, j, i", ["None"]),
    "__add__": ("self, i", ["$int", "$int if $test else NotImplemented"]),
    "__radd__": ("self, i", ["$int"]),
    "__lt__": ("self, p", ["bool($test)", "NotImplemented"]),
    "__eq__": ("self, p", ["self.n == p.n", "NotImplemented"]),
    "__bool__": ("self", ["bool($test)"]),
    "__len__": ("self", ["$int"]),
    "__iter__": ("self", ["iter($ints)"]),
    "__enter__": ("self", ["$any"]),
    "__exit__": ("self, kind, error, traceback", ["$test"]),
    "__getattr__": ("self, name", ["$int"]),
    "__iadd__": ("self, i", ["self"]),
    "__contains__": ("self, i", ["$any"]),
}

CHANGES = forms(
    """i = $$int; j = $$int; i = True; v = $$list; v = $$tensor; w = $$object; w = 1.0; y = x;
    y = x[:]; x = grid[1]; y = grid[:, 2]; o.t = x; p.t = o.t; ts[1] = $$tensor; state.x = $$tensor;
    x = -x; y.add_(3); ys = xs; o.xs = $$list; p.xs = o.xs; state.xs = $$list; xs = [1, 2, 3, 0];
    ys = [3, 1, 1]; xs = [True, 2, 3]; e = d; state.d = $$dict; d = dict(reversed(d.items()));
    d.pop($$int, 0); e[$$int] = $$int; d = collections.OrderedDict(d); r = s; s = {8, 0, 1};
    r.add($$int); state.s = s; p = o; state.o = p; o.n = $$int; p.xs = [2, 2]; state.i = $$int;
    o = $$class(1, x + 0, [0, 1, 2]); $$class.scale = $$int; Root.scale = 2; Root.extra = 3;
    $$class.method = lambda self, i: 3; $$class.value = property(lambda self: 2); g = f;
    $$class.__bool__ = lambda self: False; isinstance(o, A) and vars(o).update(scale=0, extra=1);
    f = lambda i: 2; f = o.method; successor.__code__ = (lambda i: 0).__code__; it = iter(xs);
    abs = successor; SETTING.set($$int); x = torch.arange(8)[::2]; remembered.cache_clear();
    state.it = it"""
).usual

PYTHON = Grammar(NAMES, LITERALS, EXPRESSIONS, SIMPLE_STATEMENTS, COMPOUND_STATEMENTS, CHANGES)
