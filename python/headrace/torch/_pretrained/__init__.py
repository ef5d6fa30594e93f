"""Loading and saving the folders of transformers, diffusers and PEFT, which are imported late."""
