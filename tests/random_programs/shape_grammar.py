"""What models do to their activations, for use together with the flow grammar.

In one call every `cube` has the shape (batch, steps, width), a `square` (batch, steps, steps), and
a `cache` (batch, any, width). `snap` keeps floats small and whole, so that sums stay exact.
"""

from .templates import Grammar, forms

NAMES = {"cube": ["h", "q"], "square": ["scores"], "cache": ["past"]}

EXPRESSIONS = {
    "cube": forms(
        """snap($cube + $cube); snap($cube * $cube); snap($cube - $real); snap($cube * $float);
        snap($cube @ weights); snap(F.linear($cube, weights, $real)); snap($square @ $cube);
        snap(snap($cube @ past.mT) @ past); snap(torch.einsum('btd,bst->bsd', $cube, $square));
        snap($cube.cumsum($int % 3)); snap($cube[:, :1] + $cube); snap($cube[-1:] * $cube);
        snap($cube - $cube.amax(-1, keepdim=True)); snap($cube.sum(1, keepdim=True) + $cube);
        snap($cube + torch.arange(h.size(1))[:, None]); snap($cube + $size); $cube.relu();
        $cube.flip(1); $cube.roll($int, 1); $cube.tril($int); $cube[:, :1].expand_as(h).clone();
        $cube.transpose(0, 1).contiguous().transpose(0, 1); $cube.mT.reshape(h.shape);
        $cube.permute(2, 0, 1).flatten().view_as(h); $cube.flatten(0, 1).flip(0).reshape(q.size());
        $cube.reshape(len(h), -1).roll(1, 1).unflatten(1, h.shape[1:]); $cube.contiguous();
        torch.cat([$cube[:, 1:], $cube[:, :1]], 1); torch.cat([$cube, $cube], -1).chunk(2, -1)[1];
        torch.cat([$cache, $cube], 1)[:, -h.shape[1]:]; F.pad($cube, (0, 0, 1, 0))[:, :-1];
        torch.cat([-$cube[..., len(x) // 2:], $cube[..., :len(x) // 2]], -1);
        torch.stack([$cube, $cube], -1).flatten(-2)[..., 1::2];
        torch.cat([$cube, $cube], -1).view(*h.shape[:2], 2, len(x)).transpose(1, 2).amin(1);
        $cube.repeat(1, 2, 1)[:, 1:h.shape[1] + 1]; $cube.repeat_interleave(2, 0)[:len(h)];
        torch.where($cube > 0, $cube, $real); $cube.masked_fill($cube[..., :1] < 0, 1.0);
        $cube[..., $tensor % len(x)]; $cube.gather(1, $cube.long() % h.shape[1]);
        F.embedding($cube.argmax(-1), weights); F.max_pool1d($cube, 3, 1, 1);
        snap(F.conv1d($cube.mT, weights[..., None].repeat(1, 1, 3), padding=1).mT);
        torch.stack([-k for k in $cube.unbind(1)], 1); ($cube if $test else $cube)""",
        "look($cube)",
        "($cube + $cache).sign(); $cube.squeeze().view_as(h); $cube.mT.view(h.shape)",
    ),
    "square": forms(
        """snap($cube @ $cube.mT); snap($square @ $square); snap($square + torch.eye(h.shape[1]));
        $square.mT; $square.triu(1); snap($cube.sum(2, keepdim=True) - $cube.sum(2)[:, None]);
        $square.masked_fill(torch.arange(h.size(1))[:, None] < torch.arange(q.size(1)), 0);
        ($square if $test else $square)"""
    ),
    "cache": forms(
        """$cube; torch.cat([$cache, $cube[:, -1:]], 1); torch.cat([$cache, $cube], 1)[:, -40:];
        $cache[:, 1:]; $cache[:, ::2]; $cache[:, :$trips]; $cube[:, $square[0, 0] > 0];
        snap($cache @ weights); snap($cache + $cube[:, :1]); $cache.flip(0);
        $cube.new_zeros(len(h), $int, len(x)); ($cache if $test else $cache)"""
    ),
    "real": forms("snap($cube.sum((0, 1))); $cube[$end, $end]; snap($cache.sum(1).sum(0))"),
    "scalar": forms("$cube.sum().long(); $square.argmax(); ($cache > 0).sum()"),
    "size": forms("$cache.size(1); $square.shape[-1]; $cube.numel() % 11"),
}

# Repeated, to outweigh the flow grammar's.
SIMPLE_STATEMENTS = forms(
    8
    * """@cube = $cube; @cube = $cube; @cube = snap(h + $cube); @square = $square; @cache = $cache;
    @cube, @square = $cube, $square; @cache = torch.cat([past, $cube[:, :1]], 1); @real = $real;
    $$cube[:, $counter % h.shape[1]] = snap($real); $$cube[..., :$int] += 1; $cube[:, ::2].neg_();
    $$square.diagonal(0, 1, 2).zero_(); $$cache[:, -1:] = snap($cube[:, :1].sum(1, True));"""
)

COMPOUND_STATEMENTS = forms(
    3
    * """
    for k# in range($cube.shape[1]):
        @real = snap($real @ weights + h[:, k#].sum(0))
        $loop

    steps# = []
    for step# in $cube.unbind(1):
        @real = snap($real + step#.sum(0))
        steps#.append(snap(step# - u))
    if steps#: @cube = torch.stack(steps#, 1)

    for k#, plane# in enumerate($cube):
        if plane#.sum() > $int: @cube = snap($cube - plane#)
        $loop

    for k# in range(0, h.size(1), 3):
        @cube = snap($cube + $cube[:, k#:k# + 3].sum(1, True))
        $loop
    """,
    separator="\n\n",
)

CHANGES = forms(
    """q = h; past = h; h = h.mT.contiguous().mT; q = q[:, :1].expand_as(q); scores = scores.mT;
    h = h.repeat(1, 1, 2)[..., :len(x)]; past = past[:, :0]; past = past[:, :1]"""
).usual

SHAPES = Grammar(NAMES, {}, EXPRESSIONS, SIMPLE_STATEMENTS, COMPOUND_STATEMENTS, CHANGES)
