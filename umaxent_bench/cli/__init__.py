"""Arguments in, messages out. Heavy imports wait inside the commands, so that --help is instant."""
