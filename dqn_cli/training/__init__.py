"""All that surrounds the loop: setting up, evaluating, logging, saving and stopping."""
