"""Twenty unmodified architectures from transformers, timm and torchvision, with random weights.

Each has the widths of a published model, and no more layers than make a short timing. With `tiny`
it is narrow and shallow, for the tests.
"""

import timm
import torch
import torchvision
import transformers as hf


def _program(model, *args, **inputs):
    # Fresh models have blocks that start as the identity, and statistics of 0 and 1, which would
    # hide most of their arithmetic from a comparison.
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if tensor.is_floating_point() and name.endswith(("bias", "running_mean", "gamma")):
                tensor.add_(torch.randn_like(tensor), alpha=0.1)
        _fit_batch_norms(model.eval(), args, inputs)
    return model, [(args, inputs)], _call


def _fit_batch_norms(model, args, inputs):
    """Keep the signal from fading to nothing in a deep network, as training would have."""

    def fit(norm, given):
        norm.running_var.fill_(given[0].var())
        norm.running_mean.mul_(given[0].std())

    norms = [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    hooks = [norm.register_forward_pre_hook(fit) for norm in norms]
    if hooks:
        _call(model, args, inputs)
    for hook in hooks:
        hook.remove()


def _call(model, args, inputs):
    return model(*args, **inputs)


def _tokens(batch, length):
    return torch.randint(3, 200, (batch, length))


def _padding(batch, length):
    return (torch.arange(length) < length - 2 * torch.arange(batch)[:, None]).long()


def _image(side):
    return torch.randn(1, 3, side, side)


def _encoder_sizes(tiny, width=768, layers=4):
    width = 32 if tiny else width
    return {
        "hidden_size": width,
        "intermediate_size": 4 * width,
        "num_attention_heads": 4 if tiny else width // 64,
        "num_hidden_layers": 1 if tiny else layers,
    }


def _seq2seq_sizes(tiny, width, heads, layers):
    width = 32 if tiny else width
    sizes = {"attention_heads": 4 if tiny else heads, "ffn_dim": 4 * width}
    sizes["layers"] = 1 if tiny else layers
    sides = ("encoder", "decoder")
    return {"d_model": width} | {f"{side}_{k}": v for side in sides for k, v in sizes.items()}


def bert(tiny=False):
    model = hf.BertModel(hf.BertConfig(vocab_size=300 if tiny else 30522, **_encoder_sizes(tiny)))
    return _program(model, input_ids=_tokens(2, 64), attention_mask=_padding(2, 64))


def deberta(tiny=False):
    config = hf.DebertaV2Config(
        vocab_size=300 if tiny else 32000,
        relative_attention=True,
        position_buckets=256,
        pos_att_type=["p2c", "c2p"],
        share_att_key=True,
        norm_rel_ebd="layer_norm",
        position_biased_input=False,
        **_encoder_sizes(tiny, layers=3),
    )
    model = hf.DebertaV2Model(config)
    return _program(model, input_ids=_tokens(2, 48), attention_mask=_padding(2, 48))


def gpt2(tiny=False):
    sizes = {"n_embd": 32, "n_head": 4, "n_layer": 1, "vocab_size": 300} if tiny else {"n_layer": 4}
    return _program(hf.GPT2LMHeadModel(hf.GPT2Config(**sizes)), input_ids=_tokens(1, 20))


def llama(tiny=False):
    sizes = _encoder_sizes(tiny, width=1024)
    config = hf.LlamaConfig(vocab_size=300 if tiny else 32000, num_key_value_heads=2, **sizes)
    return _program(hf.LlamaForCausalLM(config), input_ids=_tokens(1, 48))


def mixtral(tiny=False):
    sizes = _encoder_sizes(tiny, width=512, layers=2)
    config = hf.MixtralConfig(vocab_size=300 if tiny else 32000, num_key_value_heads=2, **sizes)
    return _program(hf.MixtralForCausalLM(config), input_ids=_tokens(1, 48))


def t5(tiny=False):
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 1, "vocab_size": 300}
    model = hf.T5ForConditionalGeneration(hf.T5Config(**(sizes if tiny else {"num_layers": 4})))
    return _program(
        model,
        input_ids=_tokens(2, 48),
        attention_mask=_padding(2, 48),
        decoder_input_ids=_tokens(2, 12),
    )


def whisper(tiny=False):
    frames = 100 if tiny else 3000
    small = {"vocab_size": 300, "pad_token_id": 0} if tiny else {}
    sizes = _seq2seq_sizes(tiny, width=384, heads=6, layers=2)
    config = hf.WhisperConfig(max_source_positions=frames // 2, **sizes, **small)
    return _program(
        hf.WhisperForConditionalGeneration(config),
        input_features=torch.randn(1, 80, frames),
        decoder_input_ids=_tokens(1, 8),
    )


def wav2vec2(tiny=False):
    channels = (16 if tiny else 512,) * 7
    config = hf.Wav2Vec2Config(conv_dim=channels, **_encoder_sizes(tiny, layers=2))
    return _program(hf.Wav2Vec2ForCTC(config), torch.randn(1, 4000 if tiny else 32000))


def clip(tiny=False):
    config = hf.CLIPConfig(
        text_config=_encoder_sizes(tiny, width=512, layers=3),
        vision_config=_encoder_sizes(tiny, layers=3),
    )
    return _program(hf.CLIPModel(config), input_ids=_tokens(3, 12), pixel_values=_image(224))


def detr(tiny=False):
    widths = [16, 16, 32, 32] if tiny else [256, 512, 1024, 2048]
    backbone = hf.ResNetConfig(depths=[1] * 4, hidden_sizes=widths, out_features=["stage4"])
    sizes = _seq2seq_sizes(tiny, width=256, heads=8, layers=3)
    model = hf.DetrForObjectDetection(hf.DetrConfig(backbone_config=backbone, **sizes))
    return _program(model, pixel_values=_image(96 if tiny else 320))


def segformer(tiny=False):
    small = {"depths": [1] * 4, "decoder_hidden_size": 16} if tiny else {}
    model = hf.SegformerForSemanticSegmentation(hf.SegformerConfig(num_labels=19, **small))
    return _program(model, pixel_values=_image(64 if tiny else 256))


def vit(tiny=False):
    sizes = {"depth": 1, "embed_dim": 48, "img_size": 64} if tiny else {"depth": 6}
    return _program(
        timm.create_model("vit_small_patch16_224", **sizes), _image(64 if tiny else 224)
    )


def swin(tiny=False):
    sizes = {"depths": (2, 1), "embed_dim": 24, "num_heads": (3, 6)}
    sizes = sizes | {"img_size": 112} if tiny else {"depths": (2, 2, 2, 2)}
    model = timm.create_model("swin_tiny_patch4_window7_224", **sizes)
    return _program(model, _image(112 if tiny else 224))


def convnext(tiny=False):
    sizes = {"depths": (1,) * 4, "dims": (8, 16, 24, 32)} if tiny else {"depths": (2, 2, 3, 2)}
    return _program(timm.create_model("convnext_tiny", **sizes), _image(64 if tiny else 224))


def efficientnet(tiny=False):
    model = timm.create_model("test_efficientnet" if tiny else "efficientnet_b0", pad_type="same")
    return _program(model, _image(64 if tiny else 224))


def mobilenet(tiny=False):
    model = torchvision.models.mobilenet_v3_large(width_mult=0.25 if tiny else 1.0)
    return _program(model, _image(64 if tiny else 224))


def resnext(tiny=False):
    resnet = torchvision.models.resnet
    layers, groups = ([1] * 4, 4) if tiny else ([2] * 4, 32)
    model = resnet.ResNet(resnet.Bottleneck, layers, groups=groups, width_per_group=4)
    return _program(model, _image(64 if tiny else 224))


def deeplab(tiny=False):
    model = torchvision.models.segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None)
    return _program(model, _image(65 if tiny else 257))


def ssdlite(tiny=False):
    detection = torchvision.models.detection
    few = {"topk_candidates": 8} if tiny else {}  # So that no two scores nearly tie.
    model = detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=3, **few)
    return _program(model, [torch.rand(3, 60, 80) if tiny else torch.rand(3, 480, 640)])


def encodec(tiny=False):
    sizes = {"num_filters": 4, "hidden_size": 16, "codebook_size": 64} if tiny else {}
    model = hf.EncodecModel(hf.EncodecConfig(**sizes))
    for layer in model.quantizer.layers:
        layer.codebook.embed.normal_()
    return _program(model, torch.randn(1, 1, 3200 if tiny else 24000))
