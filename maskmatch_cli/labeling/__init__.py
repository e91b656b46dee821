"""The labelling page: a local server, its static files, and the learner behind them."""
