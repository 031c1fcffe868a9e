"""From a graph to a finding."""
