"""timm backbones, their weights and the MAE decoder."""
