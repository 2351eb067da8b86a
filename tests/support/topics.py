"""Made-up texts on a few topics, and a tiny encoder of them."""

import numpy as np
import torch
from tokenizers import Tokenizer, models, pre_tokenizers

from shared.learning.pretrained import library
from shared.modalities import TextSpec
from shared.modalities.task import Task

TOPICS = Task(classes=("a", "b", "c", "d"), inputs=TextSpec())
WORDS_A_TOPIC = 400
WORDS = [f"w{n}" for n in np.random.default_rng(0).permutation(8 * WORDS_A_TOPIC)]


def texts(topics, seed):
    rng = np.random.default_rng(seed)
    words = rng.integers(WORDS_A_TOPIC, size=(len(topics), 3)) + WORDS_A_TOPIC * topics[:, None]
    return np.array([" ".join(WORDS[word] for word in row) for row in words], object)


def save_encoder(folder):
    """A small BERT that knows which words go together, as a pretrained one would."""
    transformers, size = library("transformers"), len(WORDS)
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    torch.manual_seed(0)
    shape = {"num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    model = transformers.BertModel(
        transformers.BertConfig(vocab_size=size, hidden_size=16, **shape)
    )
    topics = torch.arange(size) // WORDS_A_TOPIC
    vectors = torch.eye(16)[topics] + 0.2 * torch.randn(size, 16)
    vectors[:, 15] += topics >= 4
    model.embeddings.word_embeddings.weight.data = vectors
    model.save_pretrained(folder)
    return str(folder)
