"""What every suite shares: cases, results, the runner and reports."""
