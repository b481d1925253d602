"""Real architectures from `transformers`, small and random. Each gives (model, its inputs)."""

import torch
import transformers as hf

_DECODER = {
    "vocab_size": 64,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "use_cache": False,
    "bos_token_id": 0,
    "eos_token_id": 0,
    "pad_token_id": None,
}


def tokens(batch=4, length=64):
    return {"input_ids": torch.randint(64, (batch, length))}


def _images():
    return {"pixel_values": torch.randn(4, 3, 64, 64)}


def dac():
    config = hf.DacConfig(
        encoder_hidden_size=4,
        decoder_hidden_size=16,
        downsampling_ratios=[2],
        n_codebooks=1,
        codebook_size=16,
    )
    return hf.DacModel(config), {"input_values": torch.randn(2, 1, 256)}


def gpt2(dropout=0.1):
    drops = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), dropout)
    ends = {"bos_token_id": 0, "eos_token_id": 0}
    config = hf.GPT2Config(
        vocab_size=64, n_embd=32, n_layer=2, n_head=2, use_cache=False, **drops, **ends
    )
    return hf.GPT2LMHeadModel(config), tokens()


def llama():
    return hf.LlamaForCausalLM(hf.LlamaConfig(**_DECODER)), tokens()


def gpt_oss():
    config = hf.GptOssConfig(
        **_DECODER, head_dim=16, num_local_experts=2, num_experts_per_tok=2, sliding_window=16
    )
    return hf.GptOssForCausalLM(config), tokens(2, 16)


def apertus():
    return hf.ApertusForCausalLM(hf.ApertusConfig(**_DECODER)).float(), tokens()


def resnet():
    config = hf.ResNetConfig(
        embedding_size=16, hidden_sizes=[16, 32], depths=[1, 1], layer_type="basic"
    )
    return hf.ResNetModel(config), _images()


def convnext():
    config = hf.ConvNextConfig(num_stages=2, hidden_sizes=[32, 64], depths=[1, 1])
    config.layer_scale_init_value = 0.5
    return hf.ConvNextModel(config), _images()
