"""The benchmarks' workloads, at sizes that take no time."""

from bench import workloads

TINY = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "vocab_size": 99}
STAGES = [(1, 8, 1, 1), (2, 16, 2, 2)]

SHRUNKEN = {
    "mlp": workloads.Workload("mlp", {"widths": [12, 16, 8, 3]}, {"x": (8, 12)}),
    "resnet18": workloads.cnn("resnet", 4, 64, bottleneck=False, layers=[1, 1, 1, 1]),
    "resnet50": workloads.cnn("resnet", 4, 64, bottleneck=True, layers=[2, 1, 1, 1]),
    "mobilenetv2": workloads.cnn("mobilenet", 4, 16, inverted_residual_setting=STAGES),
    "minilm": workloads.text("bert", 2, 8, num_attention_heads=4, **TINY),
    "distilgpt2": workloads.text("gpt2", 2, 8, vocab_size=99, n_layer=2, n_head=4, n_embd=32),
    "smollm_lora": workloads.lora(
        2, 8, num_attention_heads=4, num_key_value_heads=2, tie_word_embeddings=True, **TINY
    ),
    "recommender": workloads.recommender(1024, 2, 3000),
    "recommender_sparse": workloads.with_flags(
        workloads.recommender(1024, 2, 3000), "--sparse-embeddings"
    ),
    "vit": workloads.images("vit", 2, 32, img_size=32, embed_dim=16, depth=2, num_heads=2),
    "lstm": workloads.lstm(3, 5, words=20, width=8),
}
