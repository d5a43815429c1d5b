"""Embeds or ranks texts with the ONNX back end of sentence-transformers."""

from harness import make_parser, serve
from sentence_transformers import CrossEncoder, SentenceTransformer
from texts import get_batches, get_searches

if __name__ == "__main__":
    parser = make_parser()
    parser.add_argument("--rank", action="store_true")
    options = parser.parse_args()
    if options.rank:
        ranker = CrossEncoder(str(options.model), backend="onnx")
        pairs = [[(query, text) for text in texts] for query, texts in get_searches()]
        serve(lambda batch: [ranker.predict(batch)], pairs)
    else:
        model = SentenceTransformer(str(options.model), backend="onnx")
        serve(lambda texts: [model.encode(texts)], get_batches())
