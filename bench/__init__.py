"""Speed and accuracy beside the peers. The product never imports this."""
