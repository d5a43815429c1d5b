"""Embeds or ranks texts with fastembed. Given a folder, it downloads nothing."""

import numpy as np
from fastembed import TextEmbedding
from fastembed.rerank.cross_encoder import TextCrossEncoder
from harness import make_parser, serve
from texts import get_batches, get_passages, get_searches

if __name__ == "__main__":
    parser = make_parser()
    parser.add_argument("--rank", action="store_true")
    parser.add_argument("--parallel", type=int, help="the number of worker processes")
    options = parser.parse_args()
    where = {"specific_model_path": str(options.model), "cache_dir": str(options.model)}
    if options.rank:
        ranker = TextCrossEncoder("Xenova/ms-marco-MiniLM-L-6-v2", **where)
        serve(lambda search: [np.array(list(ranker.rerank(*search)))], get_searches())
    else:
        model = TextEmbedding(
            "sentence-transformers/all-MiniLM-L6-v2", lazy_load=bool(options.parallel), **where
        )
        how = {"parallel": options.parallel, "batch_size": 8} if options.parallel else {}
        batches = [get_passages(40, 2, 60)] if options.parallel else get_batches()
        serve(lambda texts: [np.stack(list(model.embed(texts, **how)))], batches)
